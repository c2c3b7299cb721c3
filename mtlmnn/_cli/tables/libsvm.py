"""LIBSVM's sparse rows."""

import io
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from .cells import as_text
from .table import Chunk, InputError, ReadOptions, open_file

MAX_SPARSE_COLUMNS = 20_000
_LINES = 2_000


def read_libsvm(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Name each feature after its index, so that files agree whether they count from 0 or from 1."""
    seen: set[int] = set()
    with open_file(path, options.encoding) as stream:
        numbered = ((number, line) for number, line in enumerate(stream, 1) if line.partition("#")[0].strip())
        while lines := dict(islice(numbered, _LINES)):
            X, _, query = _parse(path, lines)
            used, columns = np.unique(X.indices, return_inverse=True)
            seen.update(used.tolist())
            if len(seen) > MAX_SPARSE_COLUMNS:
                raise InputError(f"{path} uses more than {MAX_SPARSE_COLUMNS:,} features, which is the limit")
            if len(query) not in (0, len(lines)):
                raise InputError(f"{path} gives a qid for only some of its rows")
            X = sparse.csr_array((X.data, columns, X.indptr), shape=(len(lines), len(used)))
            cells = pd.DataFrame(X.toarray(), index=list(lines), columns=[f"f{index}" for index in used])
            starts = (line.partition("#")[0].split(None, 1)[0] for line in lines.values())
            leading = {
                "label": ["" if ":" in s else s for s in starts],
                **({"qid": query} if len(query) else {}),
            }
            yield Chunk(path, pd.DataFrame(leading, index=cells.index).join(cells), sparse=True)


def _parse(path: Path, lines: dict[int, str]) -> Any:
    try:
        text = io.BytesIO("".join(lines.values()).encode())
        return load_svmlight_file(text, zero_based=True, query_id=True, multilabel=True)
    except (ValueError, OverflowError) as error:
        if len(lines) == 1:
            raise InputError(f"{path}, row {min(lines)} is not LIBSVM data: {error}") from None
        for number, line in lines.items():  # the library does not say which line is at fault
            _parse(path, {number: line})
        raise


def completed(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Give a training table's sparse chunks the same columns, and their labels one spelling."""
    held = []
    while (after := next(chunks, None)) and after.sparse:
        held.append(after)
    names = {name for chunk in held for name in chunk.cells if name.startswith("f")}
    features = sorted(names, key=lambda name: (len(name), name))
    labels = _labels([text for chunk in held for text in chunk.cells["label"].unique()])
    while held:
        cells = (chunk := held.pop(0)).cells
        leading = pd.DataFrame({name: cells["label"].map(values) for name, values in labels.items()})
        table = leading.join([cells.filter(["qid"]), cells.reindex(columns=features, fill_value=0.0)])
        yield Chunk(
            chunk.path, table, marks={"--label": list(labels), "--ignore": list(cells.filter(["qid"]))}
        )
    yield from chain([after] if after else [], chunks)


def _labels(texts: list[str]) -> dict[str, dict[str, Any]]:
    """Return the columns of labels, with each one's value for each text. `0,2` sets two of several."""
    numbers = {text: tuple(float(own) for own in text.split(",") if own) for text in texts}
    if any(len(own) > 1 for own in numbers.values()):
        every = sorted(set(chain(*numbers.values())))
        return {f"label{as_text(n)}": {text: int(n in own) for text, own in numbers.items()} for n in every}
    first = {own: text for text, own in reversed(numbers.items())}
    return {"label": {text: first[own] for text, own in numbers.items()}}
