"""Says what a file is, when no importer takes it."""

from __future__ import annotations

import re
from pathlib import Path

HEAD_BYTES = 4096
PYTORCH = "is a PyTorch file, which needs its Python code: export it with torch.onnx.export"
CHECKPOINT = (
    "is a TensorFlow checkpoint, which holds weights but no graph to run: "
    "restore it in the model's own code, and export a SavedModel"
)
WEIGHTS = "holds weights but no graph: load it in the model's own code, and export that to ONNX"
# By what the first bytes match.
CONTENTS = {
    rb"\Z": "is empty: copy or download it again",
    rb"(\xef\xbb\xbf)?version https://git-lfs": (
        "is a Git LFS pointer, not the model itself: run `git lfs pull` in its repository"
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*|<\?xml.*?>\s*)*<(!doctype html|html|head|body)": (
        "is an HTML page, not a model: download the raw file, not the page that shows it"
    ),
    rb"PK\x03\x04.*(/data\.pkl|/constants\.pkl|/\.data/|/data/0|/archive_format)": PYTORCH,
    rb"\x80[\x02-\x05].*(\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19|torch)": PYTORCH,
    rb"\x80[\x02-\x05]": "is a Python pickle, which mlc never opens: export the model to ONNX",
    rb"model_checkpoint_path:": CHECKPOINT,
    rb'.{4}\0{4}\{\s*"': f"is a safetensors file, which {WEIGHTS}",
    rb"GGUF": f"is a GGUF file, which {WEIGHTS}",
    rb"\x93NUMPY|PK\x03\x04.{26}[^\0]*?\.npy": "holds NumPy arrays, not a model",
    rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar": "is an archive: unpack it first",
}
# A checkpoint's shards are bare numbers, so only their names tell.
CHECKPOINT_NAME = re.compile(r".*\.(index|meta|ckpt(-\d+)?|data-\d+-of-\d+)", re.IGNORECASE)
TABLE_END = bytes.fromhex("57fb808b247547db")  # of a checkpoint's index


def describe(path: Path) -> str:
    """The rest of a sentence that starts with the path; "" if there is nothing to tell."""
    if path.is_dir():
        return CHECKPOINT if any(path.glob("*.data-*-of-*")) else ""
    if not path.exists():  # a checkpoint goes by the prefix of its files
        return CHECKPOINT if Path(f"{path}.index").exists() else "does not exist"
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        file.seek(max(path.stat().st_size - len(TABLE_END), 0))
        is_index = file.read() == TABLE_END
    for pattern, text in CONTENTS.items():
        if re.match(pattern, head, re.DOTALL):
            return text
    return CHECKPOINT if is_index or CHECKPOINT_NAME.fullmatch(path.name) else ""
