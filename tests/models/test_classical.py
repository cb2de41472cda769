"""Real exports of scikit-learn, LightGBM and XGBoost give ONNX Runtime's results."""

from functools import cache
from importlib import import_module

import numpy as np
import pytest

from tests.support import open_session, oracle

pytestmark = pytest.mark.slow

ROWS, FEATURES = 300, 6
WORDS = ["rain", "Sun", "fog", "wind", "and", "the", "café", "Snow", "at_noon", "42", "x"]
FEW = {"n_estimators": 20}


def make(name, *arguments, **settings):
    module, _, kind = name.rpartition(".")
    library = import_module(module if module in ("lightgbm", "xgboost") else f"sklearn.{module}")
    return getattr(library, kind)(*arguments, **settings)


def samples(seed, holes=False):
    random = np.random.default_rng(seed)
    x = random.normal(size=(ROWS, FEATURES)).astype(np.float32)
    x[:, 0] = random.integers(0, 12, ROWS)
    signal = x[:, 1] - x[:, 2] * x[:, 3] + np.isin(x[:, 0], [1, 4, 7]) * 2 + random.normal(0, 0.3, ROWS)
    if holes:
        signal += 2 * (missing := random.random(x.shape) < 0.1)[:, 4]
        x[missing] = np.nan
    return x, signal


def target(signal, classes):
    """0 classes make it a regression."""
    return np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes)) if classes else signal


def from_sklearn(model, x, **options):
    from skl2onnx import to_onnx

    return to_onnx(model, x[:1], target_opset={"": 18, "ai.onnx.ml": 3}, **options)


def compare(provider, model, feeds, *, fallback):
    actual = open_session(model, provider, fallback=fallback).run(None, feeds)
    for ours, theirs in zip(actual, oracle(model, feeds), strict=True):
        if isinstance(theirs, list):
            assert [list(row) for row in ours] == [list(row) for row in theirs]
            ours, theirs = (np.array([list(row.values()) for row in rows]) for rows in (ours, theirs))
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


ESTIMATORS = [
    *(
        (name, settings, classes, holes)
        for name, settings, holes in [
            ("linear_model.LogisticRegression", {}, False),
            ("linear_model.SGDClassifier", {"loss": "log_loss", "random_state": 0}, False),
            ("linear_model.RidgeClassifier", {}, False),
            ("svm.LinearSVC", {}, False),
            ("svm.SVC", {}, False),
            ("svm.SVC", {"probability": True, "random_state": 0}, False),
            ("svm.SVC", {"kernel": "poly", "degree": 2, "C": 0.1}, False),
            ("naive_bayes.GaussianNB", {}, False),
            ("tree.DecisionTreeClassifier", {"random_state": 0}, True),
            ("ensemble.RandomForestClassifier", FEW | {"random_state": 0}, True),
            ("ensemble.ExtraTreesClassifier", FEW | {"random_state": 0}, False),
            ("ensemble.GradientBoostingClassifier", FEW, False),
            ("ensemble.HistGradientBoostingClassifier", {"max_iter": 20}, True),
            ("ensemble.AdaBoostClassifier", {"n_estimators": 4}, False),
        ]
        for classes in (2, 4)
    ),
    ("linear_model.Ridge", {}, 0, False),
    ("svm.SVR", {}, 0, False),
    ("svm.OneClassSVM", {}, 0, False),
    ("ensemble.RandomForestRegressor", FEW | {"random_state": 0}, 0, True),
    ("ensemble.GradientBoostingRegressor", FEW, 0, False),
    ("ensemble.HistGradientBoostingRegressor", {"max_iter": 20}, 0, True),
    ("ensemble.IsolationForest", {"n_estimators": 3, "random_state": 0}, 0, False),
]


@pytest.mark.parametrize(("name", "settings", "classes", "holes"), ESTIMATORS)
def test_an_estimator_needs_no_fallback(provider, name, settings, classes, holes):
    x, signal = samples(0, holes)
    fitted = make(name, **settings).fit(x, target(signal, classes))
    model = from_sklearn(fitted, x, options={"zipmap": False} if classes and name != "svm.LinearSVC" else None)
    compare(provider, model, {"X": samples(1, holes)[0]}, fallback=False)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((f"preprocessing.{kind}Scaler", {}) for kind in ("Standard", "MinMax", "MaxAbs", "Robust")),
        ("preprocessing.Normalizer", {}),
        ("preprocessing.Binarizer", {}),
        ("preprocessing.PolynomialFeatures", {}),
        ("preprocessing.KBinsDiscretizer", {"encode": "onehot-dense", "strategy": "uniform"}),
        ("feature_selection.SelectKBest", {"k": 3}),
        ("decomposition.PCA", {"n_components": 3}),
    ],
)
def test_a_transformer_after_an_imputer(provider, name, settings):
    x, signal = samples(0, holes=True)
    steps = make("pipeline.make_pipeline", make("impute.SimpleImputer"), make(name, **settings))
    compare(provider, from_sklearn(steps.fit(x, target(signal, 2)), x), {"X": samples(1, True)[0]}, fallback=False)


@pytest.mark.parametrize(
    ("encoder", "settings"),
    [
        ("OneHotEncoder", {"handle_unknown": "ignore"}),
        ("OrdinalEncoder", {"handle_unknown": "use_encoded_value", "unknown_value": -1}),
    ],
)
def test_a_pipeline_of_categories_with_named_classes(provider, encoder, settings):
    random = np.random.default_rng(0)
    x, names = random.choice(WORDS[:-1], (ROWS, 3)).astype(object), random.choice(["cat", "dog", "émeu"], ROWS)
    columns = make("compose.ColumnTransformer", [("some", make(f"preprocessing.{encoder}", **settings), [0, 2])])
    steps = make("pipeline.make_pipeline", columns, make("ensemble.RandomForestClassifier", **FEW, random_state=0))
    feeds = {"X": random.choice(WORDS, (50, 3)).astype(object)}
    compare(provider, from_sklearn(steps.fit(x, names), x.astype(str)), feeds, fallback=True)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("CountVectorizer", {}),
        ("TfidfVectorizer", {"ngram_range": (1, 3), "sublinear_tf": True}),
        ("TfidfVectorizer", {"stop_words": ["and", "the"], "binary": True}),
        ("CountVectorizer", {"analyzer": "char", "ngram_range": (1, 2)}),
    ],
)
def test_a_pipeline_of_text(provider, kind, settings):
    random = np.random.default_rng(0)
    texts = np.array([", ".join(random.choice(WORDS, random.integers(1, 15))) for _ in range(ROWS)], object)
    vectorizer = make(f"feature_extraction.text.{kind}", **settings)
    steps = make("pipeline.make_pipeline", vectorizer, make("linear_model.LogisticRegression"))
    steps.fit(texts[20:], random.integers(0, 3, ROWS - 20))
    model = from_sklearn(steps, texts.astype(str), options={id(vectorizer): {"locale": "C.UTF-8"}})
    compare(provider, model, {"X": texts[:20]}, fallback=True)


@cache
def boosted(library, classes):
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    (x, signal), inputs = samples(0, holes=True), [("X", FloatTensorType([None, FEATURES]))]
    kind = "Classifier" if classes else "Regressor"
    if library == "xgboost":
        fitted = make(f"xgboost.XGB{kind}", **FEW, n_jobs=1).fit(x, target(signal, classes))
        return onnxmltools.convert_xgboost(fitted, initial_types=inputs, target_opset=15)
    fitted = make(f"lightgbm.LGBM{kind}", **FEW, n_jobs=1, verbose=-1, min_data_per_group=5, min_child_samples=5)
    fitted.fit(x, target(signal, classes), categorical_feature=[0])
    return onnxmltools.convert_lightgbm(fitted, initial_types=inputs, target_opset=15)


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_boosting_with_missing_features(provider, library, classes):
    has_maps = library == "lightgbm" and classes > 0
    compare(provider, boosted(library, classes), {"X": samples(1, holes=True)[0]}, fallback=has_maps)
