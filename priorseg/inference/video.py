"""Reading a video's frames, and writing ones that a browser plays."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from priorseg.errors import UnreadableFile, UserError
from priorseg.extras import optional
from priorseg.files import replaced_atomically
from priorseg.limits import MAX_PIXELS

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts"}
_TICK = Fraction(1, 90_000)
_USUAL_RATE = Fraction(30)
_BT601 = 6


class Frame(NamedTuple):
    rgb: np.ndarray
    seconds: Fraction  # from the start
    pixel_aspect: Fraction = Fraction(1)


class Video(NamedTuple):
    frames: Iterator[Frame]
    rate: Fraction
    length: int | None  # in frames


@contextmanager
def opened_video(file: Path) -> Iterator[Video]:
    """Frames are upright, as a player shows them."""
    av = optional("av", "video")

    def frames() -> Iterator[Frame]:
        start, count = None, 0
        for count, frame in enumerate(container.decode(stream), start=1):
            has_time = frame.pts is not None and frame.time_base is not None
            seconds = frame.pts * frame.time_base if has_time else (count - 1) / rate
            start = seconds if start is None else start
            turns, aspect = round(frame.rotation / 90), stream.sample_aspect_ratio or Fraction(1)
            rgb = np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), turns))
            yield Frame(rgb, seconds - start, 1 / aspect if turns % 2 else aspect)
        if not count:
            raise UnreadableFile(f"{file} has no frames.")

    try:
        # A playlist can name other files and addresses to fetch.
        with av.open(str(file.absolute()), options={"protocol_whitelist": "file"}) as container:
            if not container.streams.video:
                raise UnreadableFile(f"{file} has no pictures.")
            stream = container.streams.video[0]
            if stream.codec_context is None:
                raise UnreadableFile(f"{file} is in a codec that FFmpeg cannot decode.")
            if stream.width * stream.height > MAX_PIXELS:
                raise UnreadableFile(
                    f"{file} is over the limit of {MAX_PIXELS // 10**6} megapixels."
                )
            rate = stream.average_rate or stream.guessed_rate or _USUAL_RATE
            yield Video(_explained(frames(), file, av.FFmpegError), rate, stream.frames or None)
    except (av.InvalidDataError, av.EOFError) as error:
        raise UnreadableFile(f"Cannot read the video {file}: {error.strerror}") from error


def _explained(frames: Iterator[Frame], file: Path, kind: type[Exception]) -> Iterator[Frame]:
    try:
        yield from frames
    except kind as error:
        raise UnreadableFile(
            f"{file} is damaged partway ({error}). The frames before are done."
        ) from error


@contextmanager
def opened_camera(number: int = 0) -> Iterator[Video]:
    camera, start = cv2.VideoCapture(number), time.monotonic()

    def frames() -> Iterator[Frame]:
        while (bgr := camera.read()[1]) is not None:
            yield Frame(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), Fraction(time.monotonic() - start))

    try:
        if not camera.isOpened():
            raise UserError(f"Cannot open camera {number}.")
        yield Video(frames(), _USUAL_RATE, None)
    finally:
        camera.release()


@contextmanager
def video_writer(file: Path, rate: Fraction) -> Iterator[Callable[[Frame], None]]:
    """H.264 in MP4, with each frame at its own time. What is written is kept after a failure."""
    av, failure, ticks = optional("av", "video"), None, -1

    def write(frame: Frame) -> None:
        nonlocal ticks
        # H.264's usual colour format needs even sides.
        height, width = frame.rgb.shape[:2]
        rgb = cv2.copyMakeBorder(frame.rgb, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        if ticks < 0:
            stream.height, stream.width = rgb.shape[:2]
            stream.codec_context.sample_aspect_ratio = frame.pixel_aspect
        picture = av.VideoFrame.from_ndarray(rgb, format="rgb24")
        ticks = picture.pts = max(round(frame.seconds / _TICK), ticks + 1)
        picture.time_base = _TICK
        container.mux(stream.encode(picture))

    with (
        replaced_atomically(file) as scratch,
        av.open(str(scratch.absolute()), "w", "mp4", {"movflags": "faststart"}) as container,
    ):
        stream = container.add_stream(
            "libx264", rate, {"preset": "superfast", "crf": "21", "bf": "0"}
        )
        stream.pix_fmt, stream.codec_context.time_base = "yuv420p", _TICK
        stream.codec_context.colorspace = (
            _BT601  # what FFmpeg converts RGB by; players guess by size
        )
        try:
            yield write
        except (UserError, KeyboardInterrupt) as error:
            if ticks < 0:
                raise
            failure = error
        container.mux(stream.encode())
    if failure is not None:
        raise failure
