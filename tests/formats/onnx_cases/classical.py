"""Trees, support vectors, linear models and their features."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .case import Case, case


@case
def classical(c: Case) -> None:
    x, rows = c.real(4, 2), [1.0, -2.0, 0.5, 0.25, -1.0, 1.5]
    c.op("ml.Scaler", x, offset=[1.0, 2.0], scale=[0.5, 3.0])
    for norm in ["MAX", "L1", "L2"]:
        c.op("ml.Normalizer", x, norm=norm)
    model: dict[str, Any] = {"coefficients": rows, "intercepts": rows[:3]}
    c.op("ml.LinearRegressor", x, targets=3, **model)
    model |= {"classlabels_ints": [5, 7, 9], "post_transform": "SOFTMAX"}
    c.op("ml.LinearClassifier", x, outputs=2, **model)


@case
def trees(c: Case) -> None:
    x = c.given([[0, 1], [0.5, -1], [2, 0], [np.nan, 3], [1, np.nan]])
    modes = ["BRANCH_LEQ", "LEAF", "BRANCH_GT", "LEAF", "LEAF", "LEAF"]
    nodes: dict[str, Any] = {
        "nodes_treeids": [0, 0, 0, 0, 0, 1],
        "nodes_nodeids": [0, 1, 2, 3, 4, 0],
        "nodes_modes": modes,
        "nodes_featureids": [0, 0, 1, 0, 0, 0],
        "nodes_values": [0.5, 0.0, 1.0, 0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 3, 0, 0, 0],
        "nodes_falsenodeids": [2, 0, 4, 0, 0, 0],
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0],
        "base_values": [0.1, 0.2, 0.3],
    }
    # Each target gets a weight: ONNX Runtime leaves out the base of one that has none.
    leaves: dict[str, Any] = {"treeids": [0, 0, 0, 1, 1, 1]}
    leaves |= {"nodeids": [1, 3, 4, 0, 0, 0], "ids": [0, 1, 2, 0, 1, 2]}
    leaves |= {"weights": [1.0, 2.0, 3.0, 0.25, 0.5, -0.25]}
    targets = {"target_" + key: value for key, value in leaves.items()}
    c.op("ml.TreeEnsembleRegressor", x, n_targets=3, **nodes, **targets)
    nodes |= {"class_" + key: value for key, value in leaves.items()}
    nodes |= {"classlabels_int64s": [5, 7, 9], "post_transform": "SOFTMAX"}
    c.op("ml.TreeEnsembleClassifier", x, outputs=2, **nodes)


def grown_trees(c: Case, prefix: str, targets: list[int], least_weight: float) -> dict[str, Any]:
    """A full tree of depth 3 for each target, with every kind of test, on thresholds that the inputs often equal."""
    tests = ["BRANCH_" + name for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
    nodes = [(tree, node) for tree in range(len(targets)) for node in range(15)]
    leaves = [(tree, node) for tree, node in nodes if node >= 7]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [tests[c.random.integers(6)] if node < 7 else "LEAF" for _, node in nodes],
        "nodes_featureids": c.random.integers(0, 3, len(nodes)).tolist(),
        "nodes_values": (c.random.integers(-2, 3, len(nodes)) / 2).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < 7 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 7 else 0 for _, node in nodes],
        "nodes_missing_value_tracks_true": c.random.integers(0, 2, len(nodes)).tolist(),
        f"{prefix}_treeids": [tree for tree, _ in leaves],
        f"{prefix}_nodeids": [node for _, node in leaves],
        f"{prefix}_ids": [targets[tree] for tree, _ in leaves],
        f"{prefix}_weights": c.random.uniform(least_weight, 0.1, len(leaves)).tolist(),
    }


@case
def forests(c: Case) -> None:
    x = c.given(c.random.choice([-np.inf, -1, -0.5, -0.0, 0, 0.3, 0.5, 1, np.inf, np.nan], (70, 3)))
    for aggregate in ("SUM", "AVERAGE", "MIN", "MAX"):
        grown = grown_trees(c, "target", [0, 1] * 9, -0.1)
        c.op("ml.TreeEnsembleRegressor", x, n_targets=2, aggregate_function=aggregate, **grown)
    for least, transform in [(0, "NONE"), (-0.1, "NONE"), (-0.1, "LOGISTIC")]:
        grown = grown_trees(c, "class", [0] * 10, least)
        c.op("ml.TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[0, 1], post_transform=transform, **grown)
    for transform in ("SOFTMAX_ZERO", "PROBIT"):
        grown = grown_trees(c, "class", [0, 1, 2] * 3, 0.01)
        c.op("ml.TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[4, 2, 3], post_transform=transform, **grown)


@case
def support_vectors(c: Case) -> None:
    def normal(count: int) -> Any:
        return c.random.normal(size=count).tolist()

    x = c.real(9, 3)
    for kernel, classes in [("RBF", 4), ("POLY", 3), ("SIGMOID", 2), ("LINEAR", 3)]:
        pairs, count = classes * (classes - 1) // 2, 2 * classes
        model: dict[str, Any] = {"kernel_type": kernel, "kernel_params": [0.4, 0.2, 3.0]}
        model["support_vectors"] = normal(3 * count)
        c.op("ml.SVMRegressor", x, n_supports=count, coefficients=normal(count), rho=[0.3], **model)
        model |= {"vectors_per_class": [2] * classes, "classlabels_ints": list(range(classes)), "rho": normal(pairs)}
        model["coefficients"] = normal((classes - 1) * count)
        c.op("ml.SVMClassifier", x, outputs=2, **model)
        c.op("ml.SVMClassifier", x, outputs=2, prob_a=normal(pairs), prob_b=normal(pairs), **model)


@case
def features(c: Case) -> None:
    c.ml_opset = 4
    x, whole = c.given([[np.nan, 2], [-1, np.nan]]), c.given([[7, -1], [3, 0]], "int64")
    c.op("ml.Imputer", x, imputed_value_floats=[5.0, 6.0], replaced_value_float=np.nan)
    c.op("ml.Imputer", whole, imputed_value_int64s=[9], replaced_value_int64=-1)
    c.op("ml.OneHotEncoder", whole, cats_int64s=[3, 7, 8])
    c.op("ml.LabelEncoder", whole, keys_int64s=[7, 0, 3], values_floats=[0.5, 1.5, 2.5], default_float=4.0)
    c.op("ml.LabelEncoder", x, keys_floats=[2.0, np.nan], values_int64s=[10, 20])
    c.op("ml.FeatureVectorizer", x, c.real(2, 3), inputdimensions=[3, 2])


@case
def columns(c: Case) -> None:
    c.ml_opset = 5
    x = c.real(6, 3)
    c.op("ml.ArrayFeatureExtractor", x, c.given([2, 0], "int64"))
    c.op("ml.Binarizer", x, threshold=0.3)
    c.op("ml.ZipMap", x, classlabels_int64s=[4, 7, 9])
    words = {"cats_int64s": [5, 2, 8], "cats_strings": ["five", "two", "eight"], "default_string": "none"}
    # Compiled code gives a string's position in the list of all that it could be.
    codes = c.given([2, 8, 3, 5], "int64")
    places = c.step("ml.LabelEncoder", codes, keys_int64s=[5, 2, 8], values_int64s=[0, 1, 2], default_int64=3)
    c.defined_as(places, "ml.CategoryMapper", codes, **words)
    splits = {"nodes_featureids": [0, 2], "nodes_splits": numpy_helper.from_array(np.float32([0.1, -0.4]))}
    splits |= {"nodes_modes": numpy_helper.from_array(np.uint8([0, 3])), "tree_roots": [0]}
    splits |= {"nodes_truenodeids": [1, 0], "nodes_trueleafs": [0, 1]}
    splits |= {"nodes_falsenodeids": [2, 1], "nodes_falseleafs": [1, 1]}
    leaves = {"leaf_targetids": [0, 1, 0], "leaf_weights": numpy_helper.from_array(np.float32([1.5, -2, 4]))}
    c.op("ml.TreeEnsemble", x, n_targets=2, **splits, **leaves)
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1, "ngram_counts": [0, 2]}
    pool = {"pool_int64s": [2, 3, 1, 3, 3, 2], "ngram_indexes": [0, 1, 2, 3]}
    c.op("TfIdfVectorizer", c.given([[1, 1, 3, 3, 2], [3, 7, 2, 1, 3]], "int64"), mode="TF", **grams, **pool)


@case
def strings_and_maps(c: Case) -> None:
    """The model's vocabulary has its strings in the order of their first mention."""
    c.ml_opset, vocabulary = 4, ["red", "green", "blue"]
    words = np.array([["blue", "pink", "red"], ["green", "blue", "red"]], object)
    positions = np.int64([[vocabulary.index(word) if word in vocabulary else -1 for word in row] for row in words])
    x = c.standing_for(words, helper.make_tensor_type_proto(onnx.TensorProto.STRING, [2, 3]), positions)
    c.op("ml.OneHotEncoder", x, cats_strings=vocabulary[:2])
    c.op("ml.LabelEncoder", x, keys_strings=["blue", "red"], values_floats=[0.5, 1.5], default_float=4.0)
    c.op("ml.CategoryMapper", c.step("Transpose", x), cats_strings=["green", "blue"], cats_int64s=[7, 9])
    is_red = c.op("Equal", x, c.fixed("red", "object"))
    repainted = c.step("Concat", c.step("Where", is_red, c.fixed(["green"], "object"), x), x, axis=0)
    c.op("ml.OneHotEncoder", repainted, cats_strings=vocabulary[::-1])
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "ngram_counts": [0, 2]}
    pool = {"pool_strings": ["red", "blue", "blue", "red"], "ngram_indexes": [0, 1, 2]}
    c.op("TfIdfVectorizer", x, mode="TF", **grams, **pool)
    number = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    kind = helper.make_map_type_proto(onnx.TensorProto.STRING, number)
    features = c.standing_for({"b": 2.0, "z": 9.0, "c": -1.0}, kind, np.float32([[-1, 0, 2]]))
    c.op("ml.DictVectorizer", features, string_vocabulary=["c", "a", "b"])
