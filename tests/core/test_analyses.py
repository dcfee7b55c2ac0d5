"""What the optimiser caches about a graph goes when the graph does."""

import gc
import weakref

import numpy as np

from ttweave.canonical_ir import Graph
from ttweave.optimize.analyses import once_per_value
from ttweave.optimize.attention_scores import known_mask


def test_an_analysis_runs_once_for_each_value_and_argument():
    asked = []

    @once_per_value
    def scaled_size(value, factor):
        asked.append(factor)
        return value.size * factor

    graph = Graph()
    a, b = graph.constant([1.0, 2.0]), graph.constant([1.0, 2.0, 3.0])
    answers = [scaled_size(*question) for question in [(a, 2), (a, 2), (a, 5), (b, 2)]]
    assert (answers, asked) == ([4, 4, 10, 6], [2, 5, 2])


def test_an_answer_keeps_neither_its_graph_nor_a_weight_alive():
    graph, weight = Graph(), np.tri(4, dtype=np.float32)
    np.testing.assert_array_equal(known_mask(graph.weight("mask", weight)), weight)
    references = [weakref.ref(graph), weakref.ref(weight)]
    del graph, weight
    gc.collect()
    assert [reference() for reference in references] == [None, None]
