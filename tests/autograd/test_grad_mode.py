"""Grad modes hold for their block, function or generator, and for their own thread only."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import framework as fw

OFF = [fw.no_grad, fw.inference_mode, lambda: fw.set_grad_enabled(False)]


def records():
    return (fw.ones(1, requires_grad=True) * 2).requires_grad


@pytest.mark.parametrize("off", OFF)
def test_blocks_nest_and_end_on_an_exception(off):
    with pytest.raises(KeyError), off():
        assert not records()
        with fw.enable_grad():
            assert records()
        assert not records()
        raise KeyError
    assert records()


@pytest.mark.parametrize("off", OFF)
def test_decorator(off):
    quiet = off()(records)
    assert (records(), quiet(), records(), quiet.__name__) == (True, False, True, "records")


@pytest.mark.parametrize("off", [fw.no_grad, fw.inference_mode])
def test_decorator_without_parentheses(off):
    assert (off(records)(), records()) == (False, True)


def test_a_generator_keeps_its_mode_to_itself():
    seen = []

    @fw.no_grad()
    def generate():
        try:
            seen.append((yield records()))
            yield records()
        finally:
            seen.append(records())

    generator = generate()
    assert (next(generator), records(), generator.send("sent")) == (False, True, False)
    generator.close()
    assert seen == ["sent", False]


def test_set_grad_enabled_acts_at_once():
    fw.set_grad_enabled(False)
    was_enabled = fw.is_grad_enabled()
    fw.set_grad_enabled(True)
    assert (was_enabled, fw.is_grad_enabled()) == (False, True)


def test_one_object_can_be_entered_inside_itself():
    mode = fw.no_grad()
    with mode, mode:
        assert not records()
    assert records()


def test_other_threads_are_not_affected():
    with fw.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(records).result()
