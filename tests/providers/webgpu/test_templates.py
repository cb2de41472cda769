"""Templates that were compiled ahead, as in an installed package."""

import jinja2
import pytest

from anygpu.providers.webgpu.kernels import templates
from tests.support import WEBGPU, assert_close, normal, open_session, oracle, plans_of, single_node

MODEL, FEEDS = single_node("Softmax", [normal(3, 40)])


def forget():
    templates._templates.cache_clear()
    templates._cached.cache_clear()


def shaders():
    forget()
    session = open_session(MODEL, WEBGPU)
    assert_close(session.run(None, FEEDS), oracle(MODEL, FEEDS))
    return [shader.source for plan in plans_of(session) for shader in plan.shaders]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(templates, "PRECOMPILED", tmp_path)
    yield tmp_path
    forget()


def test_precompiled_templates_give_the_same_shaders_until_they_are_edited(folder, monkeypatch):
    plain = shaders()
    templates.precompile(folder)
    with monkeypatch.context() as patch:
        patch.delattr(jinja2.Environment, "compile")
        assert shaders() == plain

    get_source = jinja2.PackageLoader.get_source

    def edited(*arguments):
        source, *others = get_source(*arguments)
        return f"// edited\n{source}", *others

    monkeypatch.setattr(jinja2.PackageLoader, "get_source", edited)
    assert all("// edited" in source for source in shaders())
