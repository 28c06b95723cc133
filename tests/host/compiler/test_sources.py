import io
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest

import mlc


def zipped(*names):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "content")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n\n\n<!DOCTYPE html>\n<html lang='en'>" + b" " * 200, "HTML page.*raw file"),
        (b"\xef\xbb\xbf<HTML><body>Not found", "HTML page"),
        (zipped("archive/data.pkl", "archive/version"), "PyTorch.*torch.onnx.export"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch"),
        (pickle.dumps({"a": 1}), "pickle"),
        (struct.pack("<Q", 8) + b'{"a": 1}', "safetensors"),
        (b'model_checkpoint_path: "ckpt-1"\n', "checkpoint.*no graph"),
        (b"\0" * 40 + bytes.fromhex("57fb808b247547db"), "checkpoint"),
        (zipped("x.npy"), "NumPy arrays"),
        (zipped("model.onnx"), "unpack"),
        (np.random.default_rng(0).bytes(999), "no format"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
@pytest.mark.parametrize("name", ["model.onnx", "model.pb"])
def test_a_file_that_is_no_model_is_told_by_its_content(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(mlc.MlcError, match=f"{name} .*{message}"):
        mlc.compile(tmp_path / name)


def test_a_checkpoint_by_folder_prefix_or_shard(tmp_path):
    shard = tmp_path / "ckpt-1.data-00000-of-00001"
    shard.write_bytes(np.ones(9, np.float32).tobytes())
    (tmp_path / "ckpt-1.index").touch()
    for path in (tmp_path, tmp_path / "ckpt-1", shard):
        with pytest.raises(mlc.MlcError, match="checkpoint"):
            mlc.compile(path)


def test_things_that_are_no_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for source, message in [
        (tmp_path / "absent.onnx", "does not exist"),
        (tmp_path / "pipe", "neither a file nor a folder"),
        (tmp_path, "no format"),
        ("x" * 5000, "cannot read"),
        (7, "object of type int"),
    ]:
        with pytest.raises(mlc.MlcError, match=message):
            mlc.compile(source)
