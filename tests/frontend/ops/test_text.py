import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anygpu
from tests.calls import FLAG, Call
from tests.support import CPU, assert_close, check, open_session, oracle, single_node

TEXTS = st.lists(st.text("ab,  \téΣ𝄞_1", max_size=12), min_size=1, max_size=4)


def words(*texts):
    return np.array(texts, object)


@pytest.mark.parametrize(
    "cut",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b"},
        {"tokenexp": r"a|ab|\pL{3}|[[:digit:]]*"},
        {"tokenexp": "."},
        {"separators": [""]},
        {"separators": [" ", ",+", "ab?"]},
    ],
)
@given(texts=TEXTS, mark=FLAG, shortest=st.integers(1, 2), column=FLAG)
def test_tokenizer(cut, texts, mark, shortest, column):
    shortest = 1 if cut in ({"tokenexp": "."}, {"separators": [""]}) else shortest
    x = words(*texts).reshape([-1, 1][: 1 + column])
    settings = {"mark": mark, "mincharnum": shortest, "pad_value": "#"}
    check(CPU, *single_node("Tokenizer", [x], domain="com.microsoft", **cut, **settings))


@given(texts=TEXTS, delimiter=st.sampled_from(["", " ", ",", "ab"]), most=st.sampled_from([None, 0, 1, 2]))
def test_string_split(texts, delimiter, most):
    check(CPU, *single_node("StringSplit", [words(*texts)], outputs=2, delimiter=delimiter, maxsplit=most))


@pytest.mark.parametrize("case", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("sensitive", [0, 1])
@pytest.mark.parametrize("x", [words("Café", "ÜBER", "the", "The"), words(["Straße ΟΔΟΣ İ ǅ ᾳ", "über"]), words("the")])
def test_string_normalizer(case, sensitive, x):
    settings = {"case_change_action": case, "is_case_sensitive": sensitive, "stopwords": ["the", "Über"]}
    model, feeds = single_node("StringNormalizer", [x], locale="C.UTF-8", **settings)
    try:
        expected = oracle(model, feeds)
    except Exception as error:
        pytest.skip(f"ONNX Runtime lacks the locale here: {error}")
    check(CPU, model, feeds, expected)


@pytest.mark.parametrize("pattern", [r"\w+", r"\p{Greek}+", "[[:alpha:]]+$", r"(a+)+b", r"(?i)CAFÉ"])
def test_patterns_are_those_of_re2(pattern):
    check(CPU, *single_node("RegexFullMatch", [words("café", "abc\n", "abc", "ΟΔΟΣ", "a" * 99)], pattern=pattern))


def test_a_faulty_pattern_is_named():
    model, feeds = single_node("RegexFullMatch", [words("a")], pattern="(a")
    with pytest.raises(anygpu.InvalidGraph, match=r"'tested'.*'\(a' is not valid: missing \)"):
        open_session(model, CPU).run(None, feeds)


def test_string_concat_broadcasts():
    check(CPU, *single_node("StringConcat", [words(["a"], ["é"]), words("", "b", "c")]))
    check(CPU, *single_node("StringConcat", [np.array("a", object)] * 2))


@given(st.data())
def test_tf_idf_vectorizer(provider, data):
    call = Call(data, provider)
    pools = [np.unique(call.random.integers(0, 4, (call.integer(n == 1, 5), n)), axis=0) for n in (1, 2, 3)]
    pool, count = np.concatenate([grams.ravel() for grams in pools]), sum(map(len, pools))
    shape, shortest, of_text = call.choice([2, 9], [7], [3, 1]), call.integer(1, 2), call.draw(FLAG)
    settings = {
        "mode": call.choice("TFIDF", "TF", "IDF"),
        "min_gram_length": shortest,
        "max_gram_length": call.integer(shortest, 3),
        "max_skip_count": call.choice(0, 1, 30),
        "ngram_counts": [0, pools[0].size, pools[0].size + pools[1].size],
        "ngram_indexes": call.random.permutation(count + 1)[:count].tolist(),
        "weights": call.choice(call.random.normal(size=count).tolist(), None),
        "pool_strings" if of_text else "pool_int64s": (pool.astype(str) if of_text else pool).tolist(),
    }
    x = call.random.integers(0, 5, shape)
    x = x.astype(str).astype(object) if of_text else x.astype(call.choice(np.int64, np.int32))
    check(provider, *single_node("TfIdfVectorizer", [x], dynamic=True, **settings), fallback=of_text)


def test_counting_texts_of_any_length(provider):
    pool = {"pool_int64s": [1, 2, 1, 2], "ngram_counts": [0, 2], "ngram_indexes": [2, 0, 1], "weights": [0.5, 2.0, 3.0]}
    settings = {"mode": "TFIDF", "min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 2}
    model, _ = single_node("TfIdfVectorizer", [np.int64([[1]])], dynamic=True, **pool, **settings)
    session = open_session(model, provider)
    for length in (3, 0, 1, 40):
        feeds = {"x0": np.arange(2 * length).reshape(2, length) % 3}
        assert_close(session.run(None, feeds), oracle(model, feeds))
