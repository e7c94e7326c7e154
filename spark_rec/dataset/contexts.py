"""Contexts as sparse rows of features, such as `context.time=Weekend`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.dataset.features import field_name
from spark_rec.engine.blocks import Block, Entries
from spark_rec.engine.ids import encode

CONTEXT_MARK = "\x1f"
"""A context is stored as one string, in which this character separates the values of its columns."""


def context_features(contexts: pa.Array, names: Sequence[str]) -> tuple[Block, np.ndarray]:
    """Return a row of features for each distinct context, and the row number of each of `contexts`.

    A missing value is a category of its own, such as `context.time=`.
    """
    coded = contexts if pa.types.is_dictionary(contexts.type) else contexts.dictionary_encode()
    order = pc.sort_indices(coded.dictionary).to_numpy()
    distinct, count = coded.dictionary.take(order), len(order)
    fields = pa.array([field_name("context", name) for name in names] * count, pa.string())
    labels = pc.split_pattern(distinct, CONTEXT_MARK).flatten().cast(pa.string())
    feature_ids, columns = encode(pa.chunked_array([pc.binary_join_element_wise(fields, labels, "=")]))
    rows = np.repeat(np.arange(count, dtype=np.int32), len(names))
    block = Block.assemble([Entries(distinct, feature_ids, rows, columns)])
    return block, np.argsort(order).astype(np.int32)[coded.indices.to_numpy()]
