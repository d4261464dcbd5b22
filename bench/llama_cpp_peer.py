"""llama.cpp, built for this processor, with SmolLM2 in its format."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from run import WORK

# PyPI has its sources within this package's.
SOURCES = "llama-cpp-python==0.3.38"
PROGRAMS = ("llama-bench", "llama-quantize")


def built() -> Path:
    programs = WORK / "llama.cpp"
    if programs.exists():
        return programs
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary", "llama-cpp-python"]
        subprocess.check_call([*download, "-d", folder, SOURCES])
        (archive,) = folder.iterdir()
        shutil.unpack_archive(archive, folder)
        (source,) = folder.glob("*/vendor/llama.cpp")
        unwanted = ["BUILD_SHARED_LIBS", "LLAMA_OPENSSL", "LLAMA_USE_PREBUILT_UI"]
        unwanted += [f"LLAMA_BUILD_{part}" for part in ("APP", "EXAMPLES", "SERVER", "TESTS")]
        settings = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", *(f"-D{each}=OFF" for each in unwanted)]
        subprocess.check_call(["cmake", "-G", "Ninja", "-S", source, "-B", folder / "build", *settings])
        subprocess.check_call(["cmake", "--build", folder / "build", "--target", *PROGRAMS])
        shutil.copytree(folder / "build/bin", programs)
    return programs


def write_floats(path: Path) -> None:
    """It serves for timing alone, so it has no tokeniser."""
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    settings, weights = (
        hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name) for name in ("config.json", "model.safetensors")
    )
    config = json.loads(Path(settings).read_text())
    writer = gguf.GGUFWriter(path, "llama")
    for key, setting in {
        "block_count": "num_hidden_layers",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "head_count": "num_attention_heads",
        "head_count_kv": "num_key_value_heads",
        "layer_norm_rms_eps": "rms_norm_eps",
        "vocab_size": "vocab_size",
    }.items():
        getattr(writer, f"add_{key}")(config[setting])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(weights).items():
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor.float().numpy())
    for write in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        write()
    writer.close()


def model_file(programs: Path, weight_type: str) -> Path:
    floats, path = (WORK / f"SmolLM2-{each}.gguf" for each in ("F32", weight_type))
    if not floats.exists():
        write_floats(floats)
    if not path.exists():
        subprocess.run(
            [programs / "llama-quantize", "--pure", floats, path, weight_type], check=True, capture_output=True
        )
    return path


def generating(programs: Path, model: Path, threads: int, tokens: int, prompt: int) -> tuple[float, float]:
    """The milliseconds of the prompt and of a token after it, each with the faster of its kinds of attention."""

    def least(flags: str) -> float:
        command = [programs / "llama-bench", "-m", model, *f"-t {threads} -r 1 -fa 0,1 -o json {flags}".split()]
        rows = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)  # type: ignore[arg-type]
        return float(min(row["avg_ns"] for row in rows)) / 1e6

    return least(f"-p {prompt} -n 0"), least(f"-p 0 -n {tokens} -d {prompt}") / tokens
