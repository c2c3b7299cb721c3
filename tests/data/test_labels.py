"""The one layout of labels, against a plain set of (row, task, class)."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlmnn._data.labels import Labels
from mtlmnn._data.reading import read_labels, read_tasks


def entries(labels):
    return [
        (name, row, labels.classes[labels.column(task)][code])
        for task, name in enumerate(labels.tasks.tolist())
        for row, code in zip(labels.rows_of(task), labels.codes_of(task), strict=True)
    ]


@settings(derandomize=True, database=None)
@given(st.integers(0, 10**6), st.lists(st.integers(1, 9), min_size=1, max_size=4), st.booleans())
def test_joining_and_masking_keep_every_label(seed, sizes, multi_label):
    generator, parts, wanted, first = np.random.default_rng(seed), [], [], 0
    for n in sizes:
        if multi_label:
            y = generator.choice([np.nan, 3, 5, 8], (n, generator.integers(2, 5)))
            parts.append(read_labels(y, None, n))
            wanted += [(task, first + row, y[row, task]) for row, task in np.argwhere(~np.isnan(y))]
        else:
            y, task = generator.choice([3, 5, 8], n), generator.choice(list("abcd"), n)
            parts.append(read_labels(y, read_tasks(task, n), n))
            wanted += zip(task, range(first, first + n), y, strict=True)
        first += n
    labels = Labels.joined(parts)
    assert (labels.n_rows, entries(labels)) == (first, sorted(wanted))
    assert entries(Labels.from_table(labels.tasks, labels.classes, *labels.as_table())) == sorted(wanted)
    kept = generator.random(len(wanted)) < 0.5
    assert entries(labels.subset(kept)) == [
        entry for entry, keep in zip(sorted(wanted), kept, strict=True) if keep
    ]
    for task, classes in zip(labels.tasks.tolist(), labels.task_classes, strict=True):
        assert classes.tolist() == sorted({label for name, _, label in wanted if name == task})
