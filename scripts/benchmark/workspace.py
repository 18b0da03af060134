"""The workspace directory: virtual environments, converted weights and shared inputs, created on first use."""

import hashlib
import shutil
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from catalog import BASELINES, GPT2_MODULE, PROMPTS_PATH, SCRIPT_DIRECTORY, TASK_LIBRARIES
from process import BenchmarkError, log, run_process

PREPARE_SCRIPT = SCRIPT_DIRECTORY / "prepare.py"
BASE_PACKAGES = ("torch", "transformers", "numpy", "safetensors")
# One native build yields the Python package's libraries and, of llama.cpp's tools, only llama-server.
LLAMA_BUILD_VARIABLES = {
    "CMAKE_ARGS": "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF -DLLAMA_BUILD_TOOLS=ON -DLLAMA_BUILD_SERVER=ON "
    "-DLLAMA_TOOLS_INSTALL=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF",
    "SKBUILD_BUILD_TARGETS": "llama-server",
}


def _compute_fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class Workspace:
    def __init__(self, root: Path, model_name: str, corpus: Path) -> None:
        self.root, self.model_name, self.corpus = root.resolve(), model_name, corpus.resolve()
        self._llama_build_directory = self.root / "llama-build"
        self._failures: dict[Path, BenchmarkError] = {}
        self.root.mkdir(parents=True, exist_ok=True)

    @cached_property
    def python(self) -> Path:
        return self._install_packages("env", BASE_PACKAGES)

    def install_engine(self, engine: str) -> Path:
        """Return the Python executable for `engine`. TransformerLens needs an older transformers."""
        if engine == GPT2_MODULE:
            return Path(sys.executable)
        packages = (BASELINES | TASK_LIBRARIES)[engine].packages
        if engine == "transformer-lens":
            return self._install_packages("lens-env", packages)
        return self._install_packages("env", packages) if packages else self.python

    def install_llama_server(self) -> Path:
        self.install_engine("llama.cpp")
        path = self._llama_build_directory / "bin" / "llama-server"
        if not path.is_file():
            raise BenchmarkError(f"{path} does not exist; delete {self.root / 'env'} to rebuild llama.cpp")
        return path

    @cached_property
    def model(self) -> Path:
        path = Path(self.model_name).resolve()
        if path.exists():
            return path if path.is_dir() else Path(self.model_name).parent.resolve()
        result = run_process([self.python, PREPARE_SCRIPT, "locate", self.model_name])
        return Path(result.output.splitlines()[-1])

    @cached_property
    def conversion_directory(self) -> Path:
        weights = self.model / "model.safetensors"
        if not weights.is_file():
            raise BenchmarkError(f"{self.model_name} has no model.safetensors")
        return (
            self.root / f"model-{_compute_fingerprint(self.model, weights.stat().st_size, weights.stat().st_mtime_ns)}"
        )

    @cached_property
    def inputs(self) -> Path:
        key = _compute_fingerprint(self.corpus.read_bytes(), PROMPTS_PATH.read_bytes())
        return self._run_prepare_step("inputs", f"inputs-{key}", "--corpus", self.corpus)

    def convert_weights(self, baseline: str, precision: str) -> Path:
        """Convert the weights for an installed baseline, and return their directory."""
        if baseline == "transformers":
            return self.model
        stored_precision = "fp32" if precision == "bf16" else precision  # bf16 is converted at load time.
        return self._run_prepare_step(baseline, f"{baseline}-{stored_precision}", "--precision", stored_precision)

    def _run_once(self, marker: Path, message: str, step: Callable[[], None]) -> None:
        """Run `step` unless `marker` exists. A failed step is not retried in this run."""
        if marker in self._failures:
            raise self._failures[marker]
        if marker.exists():
            return
        log(message)
        try:
            step()
        except BenchmarkError as error:
            self._failures[marker] = error
            raise
        marker.touch()

    def _install_packages(self, name: str, packages: tuple[str, ...]) -> Path:
        python = self.root / name / "bin" / "python"

        def install() -> None:
            if not python.exists():
                run_process([sys.executable, "-m", "venv", self.root / name])
            # A wheel from an index or from pip's cache may have been built for another CPU.
            from_source = ["--no-binary=llama-cpp-python", "--no-cache-dir"] if "llama-cpp-python" in packages else []
            variables = LLAMA_BUILD_VARIABLES | {"SKBUILD_BUILD_DIR": str(self._llama_build_directory)}
            run_process([python, "-m", "pip", "install", *from_source, *packages], variables if from_source else None)

        self._run_once(
            self.root / name / f"installed-{_compute_fingerprint(packages)}",
            f"Installing {' '.join(packages)}",
            install,
        )
        return python

    def _run_prepare_step(self, step: str, name: str, *arguments: str | Path) -> Path:
        output_directory = self.conversion_directory / name

        def prepare() -> None:
            shutil.rmtree(output_directory, ignore_errors=True)
            output_directory.mkdir(parents=True)
            command: list[str | Path] = [self.python, PREPARE_SCRIPT, step, self.model]
            run_process([*command, "--output-directory", output_directory, *arguments])

        self._run_once(output_directory / "complete", f"Preparing {name}", prepare)
        return output_directory
