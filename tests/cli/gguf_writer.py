"""GGUF files for tests, sound and broken. As a script, writes the fuzzer's seeds to a folder."""

from __future__ import annotations

import math
import os
import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

F32, F16, Q8_0, Q4_K, Q6_K, I32 = 0, 1, 8, 12, 14, 26
BLOCKS = {F32: (1, 4), F16: (1, 2), Q8_0: (32, 34), Q4_K: (256, 144), Q6_K: (256, 210), I32: (1, 4)}
UINT16, UINT32, INT32, FLOAT32, STRING, ARRAY = 2, 4, 5, 6, 8, 9

Facts = dict[str, int | list[int]]


@dataclass(frozen=True)
class Tensor:
    name: str | bytes
    extents: tuple[int, ...] = (64, 8)  # columns first
    type_id: int = Q8_0
    stored_bytes: int | None = None  # in place of what ggml's blocks take
    data: bytes = b""

    @property
    def size(self) -> int:
        if self.stored_bytes is not None:
            return self.stored_bytes
        elements, block_bytes = BLOCKS[self.type_id]
        return math.prod(self.extents) // elements * block_bytes


def string(text: str | bytes) -> bytes:
    data = text.encode() if isinstance(text, str) else text
    return struct.pack("<Q", len(data)) + data


def array(value_type: int, values: Sequence[bytes]) -> bytes:
    return struct.pack("<IQ", value_type, len(values)) + b"".join(values)


def key(name: str, value_type: int, value: bytes) -> bytes:
    return string(name) + struct.pack("<I", value_type) + value


def alignment_key(alignment: int) -> bytes:
    return key("general.alignment", UINT32, struct.pack("<I", alignment))


def architecture_keys(facts: Facts) -> list[bytes]:
    def number(value: int) -> bytes:
        return struct.pack("<I", value)

    return [
        key(f"llama.{name}", UINT32, number(value))
        if isinstance(value, int)
        else key(f"llama.{name}", ARRAY, array(UINT32, [*map(number, value)]))
        for name, value in facts.items()
    ]


def nested_key(depth: int) -> bytes:
    value = array(STRING, [string("leaf")])
    for _ in range(depth - 1):
        value = array(ARRAY, [value])
    return key("nested", ARRAY, value)


def vocabulary_keys(words: int) -> list[bytes]:
    return [
        key("tokenizer.ggml.tokens", ARRAY, array(STRING, [string(f"w{i}") for i in range(words)])),
        key("tokenizer.ggml.scores", ARRAY, array(FLOAT32, [bytes(4)] * words)),
    ]


def split_keys(index: int, shards: int, tensors: int) -> list[bytes]:
    return [
        key("split.no", UINT16, struct.pack("<H", index)),
        key("split.count", UINT16, struct.pack("<H", shards)),
        key("split.tensors.count", INT32, struct.pack("<i", tensors)),
    ]


def preamble(tensors: int = 0, keys: int = 0, version: int = 3) -> bytes:
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


def tensor_entry(tensor: Tensor, offset: int = 0) -> bytes:
    count = len(tensor.extents)
    fields = struct.pack(f"<I{count}QIQ", count, *tensor.extents, tensor.type_id, offset)
    return string(tensor.name) + fields


def lay_out(
    tensors: Sequence[Tensor], keys: Sequence[bytes] = (), version: int = 3, alignment: int = 32
) -> tuple[bytes, int]:
    """Returns the header, and the size of the whole file."""
    keys = [*keys] if alignment == 32 else [*keys, alignment_key(alignment)]
    parts = [preamble(len(tensors), len(keys), version), *keys]
    offset = 0
    for tensor in tensors:
        parts.append(tensor_entry(tensor, offset))
        offset += tensor.size + -tensor.size % alignment
    header = b"".join(parts)
    return header, len(header) + -len(header) % alignment + offset


def whole_file(tensors: Sequence[Tensor], keys: Sequence[bytes] = ()) -> bytes:
    header, size = lay_out(tensors, keys)
    return header.ljust(size, b"\0")


def write(
    path: Path,
    tensors: Sequence[Tensor],
    keys: Sequence[bytes] = (),
    version: int = 3,
    alignment: int = 32,
) -> Path:
    """Data that is not given is a hole, so a large model costs nothing."""
    header, size = lay_out(tensors, keys, version, alignment)
    with path.open("wb") as file:
        file.write(header)
        file.truncate(size)
        for tensor in tensors:
            start = file.seek(-file.tell() % alignment, os.SEEK_CUR)
            file.write(tensor.data)
            file.seek(start + tensor.size)
    return path


def write_shards(
    folder: Path, shards: Sequence[Sequence[Tensor]], first_keys: Sequence[bytes] = ()
) -> list[Path]:
    count, total = len(shards), sum(map(len, shards))
    return [
        write(
            folder / f"a b-{i + 1:05}-of-{count:05}.gguf",
            tensors,
            [*split_keys(i, count, total), *(() if i else first_keys)],
        )
        for i, tensors in enumerate(shards)
    ]


def with_key(entry: bytes) -> bytes:
    return whole_file([Tensor("w")], [entry])


def with_tensor(tensor: Tensor, offset: int = 0) -> bytes:
    return preamble(tensors=1) + tensor_entry(tensor, offset)


SOUND = whole_file([Tensor("a.weight"), Tensor("b.weight")], vocabulary_keys(20))
PAGE = "<!DOCTYPE html>\n<html><head><title>404</title></head></html>\n"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 807694464\n"
SAFETENSORS = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'

# Each broken file by name, with words of the message that it must get.
BROKEN: dict[str, tuple[bytes, str]] = {
    "empty": (b"", "is empty"),
    "cut magic": (SOUND[:2], "truncated in the header"),
    "cut preamble": (SOUND[:13], "truncated in the header"),
    "cut vocabulary": (SOUND[:260], "truncated in the header"),
    "cut tensor table": (SOUND[: SOUND.index(b"b.weight") + 15], "truncated in the header"),
    "cut first tensor": (SOUND[:-800], "truncated in the tensor data"),
    "cut last byte": (SOUND[:-1], "truncated in the tensor data"),
    "cut unknown type": (with_tensor(Tensor("w", type_id=99)), "truncated in the tensor data"),
    "pointer": (POINTER.encode(), "Git LFS pointer"),
    "Windows pointer": (POINTER.replace("\n", "\r\n").encode("utf-8-sig"), "Git LFS pointer"),
    "page": (PAGE.encode(), "HTML page"),
    "Windows page": (f"\n\n {PAGE}".replace("\n", "\r\n").encode("utf-8-sig"), "HTML page"),
    "UTF-16 page": (PAGE.encode("utf-16"), "HTML page"),
    "upper-case page": (b"<HTML><BODY>Forbidden</BODY></HTML>", "HTML page"),
    "XML error": (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "XML error page"),
    "JSON error": (b'{"error":"Entry not found"}', "JSON text"),
    "safetensors": (string(SAFETENSORS) + bytes(4), "safetensors file"),
    "checkpoint": (b"PK\x03\x04" + bytes(30), "ZIP archive"),
    "gzip": (b"\x1f\x8b\x08" + bytes(30), "a compressed file"),
    "zstd": (b"\x28\xb5\x2f\xfd" + bytes(30), "a compressed file"),
    "xz": (b"\xfd7zXZ" + bytes(30), "a compressed file"),
    "old ggml": (b"tjgg\x03" + bytes(30), "before GGUF"),
    "other": (b"Entry not found", "does not start with 'GGUF'"),
    "big-endian": (b"GGUF" + struct.pack(">IQQ", 3, 1, 1), "big-endian"),
    "version 1": (preamble(version=1), "version 1 is obsolete"),
    "version 4": (preamble(version=4), "unknown GGUF version 4"),
    "tensor count": (preamble(tensors=2**63), f"absurd count: {2**63} tensors"),
    "key count": (preamble(keys=2**40), f"absurd count: {2**40} keys"),
    "key length": (preamble(keys=1) + b"\xff" * 20, "absurd count"),
    "string length": (with_key(key("k", STRING, b"\xff" * 8)), "absurd count"),
    "array length": (with_key(key("k", ARRAY, struct.pack("<IQ", INT32, 2**62))), "absurd count"),
    "name length": (with_tensor(Tensor("n" * 256)), "name has 256 bytes"),
    "shard count": (with_key(key("split.count", INT32, b"\xff" * 4)), "4294967295 shards"),
    "shard number": (whole_file([], split_keys(3, 3, 1)), "split.no is 3"),
    "dimension count": (with_tensor(Tensor("w", (2,) * 5)), "absurd dimensions"),
    "element count": (with_tensor(Tensor("w", (2**32, 2**32))), "absurd dimensions"),
    "negative extent": (with_tensor(Tensor("w", (0, 2**64 - 1))), "absurd dimensions"),
    "nesting": (with_key(nested_key(9)), "nested deeper than the limit of 8"),
    "value type": (with_key(key("k", 13, b"")), "unknown value type 13"),
    "alignment 0": (with_key(alignment_key(0)), "not a power of two"),
    "alignment 48": (with_key(alignment_key(48)), "not a power of two"),
    "alignment type": (with_key(key("general.alignment", STRING, string("8"))), "not an integer"),
    "odd offset": (with_tensor(Tensor("w"), 7), "offset 7"),
    "huge offset": (with_tensor(Tensor("w"), 2**64 - 32), "absurd offset"),
    "no tensors": (preamble(), "nothing to tune"),
    "only vectors": (whole_file([Tensor("v", (64,), F32)]), "nothing to tune"),
}


def write_seeds(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = [Tensor("e", (32, 2, 2)), Tensor("f", (32, 2), stored_bytes=9), Tensor("z", (0,))]
    facts = architecture_keys({"block_count": 2, "attention.head_count": [4, 0]})
    write(folder / "rich", tensors, [nested_key(3), *facts, *split_keys(1, 2, 3)], alignment=8)
    (folder / "sound").write_bytes(SOUND)
    for name, (data, _) in BROKEN.items():
        (folder / name).write_bytes(data)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
