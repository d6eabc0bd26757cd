"""Sound files, which libsndfile decodes."""

import io
import re
from pathlib import Path

import numpy as np

from torchcaps.errors import TorchcapsError, reporting, warn

SOUNDS = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
OTHER_SOUNDS = (".m4a", ".aac", ".wma")
"""They cannot be read, but an error is better than to pass them over."""
MAX_SAMPLES = 2**29
# libsndfile reads what is left of a file that was cut, and says so only in its log.
_SIZES = re.compile(r"^ *(?:data|SSND) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN_SIZE = 0x7FFF0000  # From here up, it is what a program writes while it still records.


def read_sound(path: Path, content: bytes | None = None) -> tuple[np.ndarray, float]:
    """The mean of the channels, as float32 from -1 to 1, and the samples a second.

    Args:
        content: The file's bytes, if they lie within another file. `path` then only names it.
    """
    import soundfile

    fix = "Convert it to WAV, as with `ffmpeg -i in.m4a out.wav`, or copy it again."
    with (
        reporting(f"Cannot read {path} as sound", fix, of=(OSError, RuntimeError, ValueError)),
        path.open("rb") if content is None else io.BytesIO(content) as file,
        soundfile.SoundFile(file) as sound,
    ):
        if sound.frames * sound.channels > MAX_SAMPLES:
            raise TorchcapsError(
                f"{path} is damaged, or beyond the limit of {MAX_SAMPLES:,} samples. Cut it up."
            )
        samples = sound.read(sound.frames, dtype="float32", always_2d=True)
        sizes = _SIZES.search(sound.extra_info)
    if sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_SIZE:
        warn(
            f"{path} is truncated, and is read as far as it goes: {int(sizes[2]):,} of "
            f"{int(sizes[1]):,} bytes of sound. Copy or download it again."
        )
    return samples.T.mean(0), float(sound.samplerate)


def sound_suffix(content: bytes) -> str | None:
    """That of a file with this content, if it is sound."""
    starts = {
        ".wav": rb"RI?F(?:F|64).{4}WAVE",
        ".flac": rb"fLaC[\0\x80]",
        ".ogg": rb"OggS\0",
        ".mp3": rb"ID3[\2-\4]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    }
    return next((one for one, start in starts.items() if re.match(start, content, re.DOTALL)), None)


def as_wav(samples: list[float], rate: int) -> bytes:
    import soundfile

    soundfile.write(content := io.BytesIO(), samples, rate, "FLOAT", format="WAV")
    return content.getvalue()
