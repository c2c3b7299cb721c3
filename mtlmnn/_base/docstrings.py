"""`documented` completes numpydoc docstrings, so that what several of them share is written once, here.

Parameters
----------
n_neighbors : int
    The number of targets: rows of its own class and task that each row is drawn towards.
gamma0 : float
    The penalty that holds the shared metric near the Euclidean one. `inf` fixes it there.
gamma : float, or mapping from task to float
    The penalty that holds each task's own metric near zero. Large values suit tasks that are alike or small,
    and `inf` leaves only the shared metric.
push_weight : float
    What pushing other classes away counts for, against drawing targets close.
scale : {"auto", "standard", "uniform", "asinh", "rank"} or None
    How the columns are scaled. "standard" standardises them, "uniform" multiplies all by one number, and
    "auto" chooses between the two kinds. "asinh" compresses long tails and "rank" takes ranks, and then they
    standardise; those two are not linear. A classifier's "auto" also compresses long tails. None leaves the
    columns as they are.
class_weight : "balanced", mapping or None
    Multiplies `sample_weight`. "balanced" gives the classes of each task equal weight. A mapping leads from
    classes to weights, or from tasks to such mappings. A class that it does not name gets 1.
retarget : int
    How many times to choose the targets again, under the metric learned so far.
tol : float
    The relative duality gap at which the fit stops: no metric could then lower the objective by more than
    this share. Past 1,024 columns, a `tol` of 0.2 or more covers only the directions that the fit has used.
max_iter : int
    The most rounds of the solver. Running out gives a `ConvergenceWarning`.
task_column : str, int or None
    The column of X that holds each row's task, by name or by position from 0. It takes the place of `task=`.
categorical_features : "from_dtype", sequence of str, int or bool, or None
    Further columns that hold categories, such as number codes: by name, by position from 0, or as a mask.
    Columns of text, or of a category type, always do.
task_groups : mapping or None
    Leads from names of groups to lists of tasks that share a further metric. Its penalty is the least of
    their `gamma`, unless a mapping in `gamma` names the group.
unseen_task : {"auto", "error", "shared"}
    Refuse a task that the fit did not see, or answer for it with what all tasks share. "auto" refuses one
    that is given by `task=`, and answers one in the `task_column` with a warning.
n_components : int or None
    Reduce the data to so many columns first. Fitting and predicting do without it, but on very wide data
    `transform` and the matrices need it.
max_anchors : int or None
    The most anchors, over all tasks: the distinct rows that are given targets. Past it they are sampled, and
    a task of over 20,000 rows also samples its targets and impostors. None takes all.
max_memory : int
    Bytes for the solver's working set of pairs of rows. Past it the fit is slower, and no worse.
early_stopping : bool
    Whether to keep the round that scores best on validation rows, and give up after four that are no better.
    The validation rows are stored too. A default fit has few rounds, so lower `tol` to give it more.
validation_fraction : float
    The share of the rows that `early_stopping` holds out.
scoring : str, callable or None
    The scikit-learn scorer that `early_stopping` goes by. None is the accuracy.
warm_start : bool
    Whether `fit` goes on from the fitted metrics, in their units.
copy_X : bool
    Whether `fit` keeps its own copy of X. With False, leave X, and any file that it maps, as it is
    afterwards. `partial_fit` and `add_task` ignore False.
checkpoint : path or None
    A file in which `fit` keeps its progress, and from which it goes on after an interruption.
client : distributed.Client or None
    A Dask cluster to fit and predict on.
n_jobs : int or None
    Threads. -1 is every core that the process is allowed.
verbose : int
    Above 0, show a progress bar.
callback : callable or None
    Gets each round's entry of `history_`, and stops the fit by returning true. It may use the model.
random_state : int, RandomState or None
    Seeds all sampling and splitting. None is a fixed seed, so fits are repeatable without it.
X : array, sparse matrix or table of shape (n_samples, n_features)
    The rows. A pandas, polars, Arrow or Dask table must have the same columns in every call. The multi-task
    estimators also take missing values, categories, dates, durations, and columns of vectors.
y : array of shape (n_samples,) or (n_samples, n_tasks)
    Each row's class. Each column of a 2-D y is a task, and NaN or None leaves a row out of that task.
task : array of shape (n_samples,), one value, or None
    Each row's task, or one for all rows. It is not needed with one task, or with `task_column`.
    After a 2-D y, it picks one of its columns.
sample_weight : array of shape (n_samples,) or None
    A row of weight w counts as w rows, and one of weight 0 is left out.
groups : array of shape (n_samples,) or None
    Rows with one value, such as those of one patient, stay on one side whenever rows are held out: to tune,
    to stop early, or for `score_samples`. Duplicates and near duplicates do so without it.
target_neighbors : array of shape (n_samples, k) or None
    Each row's targets as row numbers, with -1 for none. It turns `retarget` off.
X_val : array, sparse matrix, table or None
    Validation rows, in place of those that would be held out. They follow X among the rows that are kept.
y_val : array or None
    The classes of `X_val`.
task_val : array, one value, or None
    The tasks of `X_val`.
classes : array or None
    Labels that are yet to come, so that `classes_` stays the same throughout. After a 2-D y, a list for each
    column.
shared : bool
    Whether to give the shared metric alone.
pairs : array of shape (n_pairs, 2, n_features)
    Two rows for each pair.
K : array of shape (n_samples, n_samples)
    A kernel matrix.
figure : matplotlib Figure, SubFigure or None
    What to draw into. None makes a new figure, which needs no display.

Attributes
----------
tasks_ : array of shape (n_tasks,)
    The tasks, sorted, or the columns of a 2-D y. It is [0] if none were given.
classes_ : array of shape (n_classes,)
    All tasks' classes, sorted. After a 2-D y, a list with an array for each column.
task_classes_ : mapping from task to array
    The classes of which each task has rows.
fetched_rows_ : array or None
    The numbers of the stored rows, or None if all are. Rows of weight 0, those with no label and removed ones
    are not stored, and of a large Dask X only a sample is.
encoded_features_ : array of shape (n_features,)
    The names of the columns that X is encoded as, to which all matrices apply. For finite numbers they are
    those of X, without any task column.
scale_ : str or None
    The value of `scale`, or what "auto" came to: "per column" or "uniform".
target_neighbors_ : array of shape (n_samples, n_neighbors)
    Each row's targets as row numbers; -1 where there are too few, or the row was no anchor or is not stored.
    After a 2-D y, a list with an array for each column.
objective_ : float
    The value of the objective that the fit has reached.
dual_gap_ : float
    The relative duality gap: no metric has an objective under
    `objective_ - dual_gap_ * max(objective_, push_weight)`.
n_iter_ : int
    The rounds that were run.
best_iteration_ : int
    The round that was kept.
history_ : list of dict
    For each round: "round", "objective", "lower_bound", "gap", "seconds", "evaluations", "n_pairs",
    "streamed", and any "validation_score".
n_anchors_ : int
    How many rows were given targets.
sampled_ : bool
    Whether those were a sample, because of `max_anchors`.
n_features_in_ : int
    The number of columns of X, with any task column.
feature_names_in_ : array of shape (n_features_in_,)
    Their names, if X had names that are all text.
"""

import inspect
import re
from typing import Any, TypeVar

Documented = TypeVar("Documented")

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ENTRY = re.compile(r"^(\S.*?) : (.*)((?:\n +\S.*)+)", re.MULTILINE)


def sections_of(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the text before the first heading, and that under each heading by its title."""
    opening, *rest = _HEADING.split(inspect.cleandoc(docstring))
    return opening.strip(), {title: text.strip() for title, text in zip(rest[::2], rest[1::2], strict=True)}


def entries_of(section: str) -> dict[str, tuple[str, str]]:
    """Return each entry of a section by its name, as its type and its indented description."""
    return {name: (kind, text) for name, kind, text in _ENTRY.findall(section)}


_SHARED = entries_of(__doc__ or "")


def documented(subject: Documented) -> Documented:
    """Lists every parameter with its default, and expands the bare names under "Attributes".

    What the docstring does not describe itself comes from the class's parents, or else from this module's
    docstring.
    """
    target: Any = subject
    if target.__doc__ is None:  # under python -OO
        return subject
    opening, sections = sections_of(target.__doc__)
    known = dict(_SHARED)
    for parent in reversed(getattr(target, "__mro__", ())):
        if parent.__module__.startswith("mtlmnn.") and parent.__doc__:
            for title in ("Parameters", "Attributes"):
                known |= entries_of(sections_of(parent.__doc__)[1].get(title, ""))
    known |= entries_of(sections.pop("Parameters", ""))
    lines = []
    for name, parameter in inspect.signature(target).parameters.items():
        if name != "self":
            name = "**" * (parameter.kind is parameter.VAR_KEYWORD) + name
            kind, text = known[name]
            default = "" if parameter.default is parameter.empty else f", default={parameter.default!r}"
            lines.append(f"{name} : {kind.split(', default=')[0]}{default}".replace("'", '"') + text)
    if "Attributes" in sections:
        names = re.findall(r"\w+", _ENTRY.sub(r"\1", sections["Attributes"]))
        sections["Attributes"] = "\n".join(f"{name} : {''.join(known[name])}" for name in names)
        for name in (name for name in names if isinstance(vars(target).get(name), property)):
            vars(target)[name].__doc__ = inspect.cleandoc(known[name][1])
    sections = {"Parameters": "\n".join(lines)} | sections
    parts = (f"{title}\n{'-' * len(title)}\n{text}" for title, text in sections.items() if text)
    target.__doc__ = "\n\n".join([opening, *parts]) + "\n"
    return subject
