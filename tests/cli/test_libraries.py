"""Installing libraries for another Python, from a package index in a folder."""

import hashlib
import os
import subprocess
import sys
import zipfile

import pytest

from torpor_cli.bundle import libraries
from torpor_cli.bundle.tools import BuildError

LAMBDA = libraries.Runtime("Lambda", "3.13", "aarch64-manylinux_2_34")


def wheel(folder, name, version, *requires, tag="py3-none-any"):
    path = folder / f"{name}-{version}-{tag}.whl"
    info = f"{name}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {each}" for each in requires]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", version)
        archive.writestr(f"{info}/METADATA", "\n".join(lines) + "\n")
        archive.writestr(
            f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    return path


@pytest.fixture
def index(tmp_path, monkeypatch):
    """pip's own settings lead to it, as they do to a company's private index."""
    folder = tmp_path / "index"
    folder.mkdir()
    for version in "1.0", "2.0":
        wheel(
            folder,
            "web",
            version,
            "shim; python_version >= '3.13'",
            "arm; platform_machine == 'aarch64'",
            "wasm; sys_platform == 'emscripten'",
        )
    for name in "shim", "arm", "wasm", "tool":
        wheel(folder, name, "1.0")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "app").mkdir()
    return folder


def installed(project, runtime=LAMBDA, pins=None):
    wanted = libraries.Requirements(project / "app", project).arguments(pins or {})
    libraries.install(runtime, project / "out", *wanted, cwd=project / "app")
    return {path.stem: path.read_text() for path in (project / "out").glob("*.py")}


def lock_with_uv(folder, index):
    """Lock `web` at 1.0, while the index has a later one."""
    (folder / "pyproject.toml").write_text(
        '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.11"\n'
        'dependencies = ["web"]\n[dependency-groups]\ndev = ["tool"]\n'
    )
    options = ["--no-index", f"--find-links={index}", "--resolution=lowest", "--offline"]
    subprocess.run([sys.executable, "-m", "uv", "lock", "-q", *options], cwd=folder, check=True)


def write_pylock(folder, index, digest=None):
    path = index / "web-1.0-py3-none-any.whl"
    digest = digest or hashlib.sha256(path.read_bytes()).hexdigest()
    (folder / "pylock.toml").write_text(
        'lock-version = "1.0"\ncreated-by = "hand"\n[[packages]]\nname = "web"\nversion = "1.0"\n'
        f'wheels = [{{path = "{path}", hashes = {{sha256 = "{digest}"}}}}]\n'
    )


@pytest.mark.parametrize(("runtime", "own"), [(LAMBDA, "arm"), (libraries.PYODIDE, "wasm")])
def test_markers_are_read_for_the_target_and_not_for_this_machine(index, tmp_path, runtime, own):
    (tmp_path / "app" / "requirements.txt").write_bytes(b"\xef\xbb\xbfWeb\r\n")
    assert installed(tmp_path, runtime) == {"web": "2.0", "shim": "1.0", own: "1.0"}


@pytest.mark.parametrize("lock", [lock_with_uv, write_pylock])
def test_lock_beside_the_workflow_says_what_is_installed(index, tmp_path, lock):
    lock(tmp_path / "app", index)
    assert installed(tmp_path) == {"web": "1.0", "shim": "1.0", "arm": "1.0"}


@pytest.mark.parametrize("lock", [lock_with_uv, write_pylock])
def test_lock_of_the_project_gives_versions_even_to_our_own_pins(index, tmp_path, lock):
    lock(tmp_path, index)
    assert installed(tmp_path, pins={"web": "2.0"}) == {"web": "1.0", "shim": "1.0", "arm": "1.0"}


def test_wheel_that_is_not_the_locked_one_is_refused(index, tmp_path):
    write_pylock(tmp_path / "app", index, digest="0" * 64)
    with pytest.raises(BuildError, match="Hash mismatch"):
        installed(tmp_path)


def test_package_with_no_wheel_for_the_target_is_named(index, tmp_path):
    wheel(index, "native", "1.0", tag="cp313-cp313-win_amd64")
    (tmp_path / "app" / "requirements.txt").write_text("native")
    with pytest.raises(BuildError, match=r"(?s)Lambda wheel.*native"):
        installed(tmp_path)


def test_package_in_a_folder_is_built_afresh_each_time(index, tmp_path):
    source = tmp_path / "own" / "src" / "own" / "__init__.py"
    source.parent.mkdir(parents=True)
    (tmp_path / "own" / "pyproject.toml").write_text(
        '[project]\nname = "own"\nversion = "1"\n'
        '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    )
    (tmp_path / "app" / "requirements.txt").write_text("-e ../own\n")
    for text in "one", "two":
        source.write_text(text)
        wanted = libraries.Requirements(tmp_path / "app").arguments({})
        libraries.install(LAMBDA, tmp_path / text, *wanted, cwd=tmp_path / "app")
        assert (tmp_path / text / "own" / "__init__.py").read_text() == text


def test_requirements_from_powershell_are_read_as_uv_reads_them(tmp_path):
    file = tmp_path / "requirements.txt"
    file.write_text("httpx==0.28.1\r\n", "utf-16")
    assert libraries.Requirements(tmp_path).arguments({"httpx": "1"}) == [f"--requirement={file}"]
    file.write_text("httpx\r\ntorpor\r\n", "utf-16")
    with pytest.raises(BuildError, match="another project"):
        libraries.Requirements(tmp_path)
