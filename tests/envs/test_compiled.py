import errno
import gc
from importlib.util import module_from_spec, spec_from_file_location

import numba
import pytest
from numba.core import caching, config

from linmdp_envs.compiled import calling, compiled


def double(x):
    return 2 * x


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))


def test_compiled_code_is_read_back_from_the_cache():
    first, second = compiled(double), compiled(double)
    assert first(2) == second(2) == 4
    assert (len(first.stats.cache_hits), len(second.stats.cache_hits)) == (0, 1)


def test_a_full_disk_does_not_fail_the_call(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert compiled(double)(2) == 4


def test_a_folder_that_turns_unusable_does_not_fail_the_call(tmp_path):
    function = compiled(double)
    (tmp_path / "cache").rename(tmp_path / "moved")
    (tmp_path / "cache").write_text("a file now")
    assert function(2) == 4


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:40], lambda data: data[::-1]]
)
def test_a_damaged_cache_fails_no_call_and_is_replaced(suffix, damage, tmp_path):
    compiled(double)(2)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    helper = compiled(double)
    assert numba.njit(lambda x: helper(x) + 1)(2) == 5 and helper(2) == 4
    first, second = compiled(double), compiled(double)
    assert first(2) == second(2) == 4 and len(second.stats.cache_hits) == 1


def test_a_kernel_is_compiled_anew_when_a_module_that_it_calls_changes(tmp_path):
    (caller := tmp_path / "caller.py").write_text("def outer(): return inner()")

    def result(number):
        (path := tmp_path / f"inner{number}.py").write_text(f"def inner(): return {number}")
        module = module_from_spec(spec := spec_from_file_location("inner", path))
        spec.loader.exec_module(module)
        names = {"inner": numba.njit(module.inner), "__name__": __name__}
        exec(compile(caller.read_text(), caller, "exec"), names)
        return calling(module)(names["outer"])()

    assert [result(1), result(2)] == [1, 2]


def test_code_with_nowhere_to_be_cached_runs():
    exec("def triple(x): return 3 * x", names := {})
    assert compiled(names["triple"])(2) == 6


def test_an_error_in_the_code_is_not_hidden():
    with pytest.raises(numba.TypingError):
        compiled(double)(None)
    assert gc.isenabled()
