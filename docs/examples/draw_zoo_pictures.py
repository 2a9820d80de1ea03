"""Draws the pictures that the zoo's image classifier is tried on. They need no one's licence.

.venv/bin/python docs/examples/draw_zoo_pictures.py
"""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from partitioner.formats.zoo.trained import FOLDER

# They are drawn large and then shrunk, which smooths their edges.
SIDE, SAVED_SIDE = 1024, 256
MIDDLE = (SIDE / 2, SIDE / 2)


def backdrop(top: str, bottom: str) -> Image.Image:
    fade = Image.linear_gradient("L").resize((SIDE, SIDE))
    return Image.composite(*(Image.new("RGB", fade.size, shade) for shade in (bottom, top)), fade)


def on_dial(minute: float, radius: float) -> tuple[float, float]:
    angle = math.tau * minute / 60
    return MIDDLE[0] + radius * math.sin(angle), MIDDLE[1] - radius * math.cos(angle)


def clock() -> Image.Image:
    picture = backdrop("#d9d2c5", "#b9b0a0")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(76)
    pen.circle(MIDDLE, 400, "#fbfaf5", "#3b2b20", 36)
    for minute in range(60):
        pen.line([on_dial(minute, 330), on_dial(minute, 352)], "#222", 4 if minute % 5 else 10)
    for hour in range(1, 13):
        pen.text(on_dial(5 * hour, 276), str(hour), "#222", font, anchor="mm")
    for minute, length, width, colour in (
        (51, 170, 20, "#222"),
        (9, 260, 13, "#222"),
        (36, 290, 5, "#c22"),
    ):
        pen.line([on_dial(minute, -40), on_dial(minute, length)], colour, width)
    pen.circle(MIDDLE, 18, "#222")
    return picture


def traffic_light() -> Image.Image:
    picture = backdrop("#5b9be0", "#d5e8f7")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((488, 800, 536, SIDE), "#555a60")
    pen.rounded_rectangle((372, 130, 652, 840), 44, "#1d1f22", "#3a3d42", 10)
    for height, colour in ((260, "#ff3020"), (485, "#f0b010"), (710, "#18c060")):
        pen.circle((512, height - 12), 104, "#060607")
        pen.circle((512, height), 84, colour)
    return picture


def tennis_ball() -> Image.Image:
    ball = Image.new("RGB", (SIDE, SIDE), "#d4ea3a")
    for centre in ((90, 380), (934, 644)):
        ImageDraw.Draw(ball).circle(centre, 330, None, "#f7f9ec", 24)
    rows, columns = np.indices((SIDE, SIDE))
    light = np.clip(1.12 - (np.hypot(rows - 380, columns - 420) / 620) ** 2, 0.4, 1)
    felt = np.random.default_rng(0).normal(1, 0.14, light.shape)
    shaded = np.clip(np.asarray(ball) * (light * felt)[..., None], 0, 255).astype("uint8")
    outline = Image.new("L", ball.size)
    ImageDraw.Draw(outline).circle(MIDDLE, 310, 255)
    court = backdrop("#2f6aa8", "#24548a")
    ImageDraw.Draw(court).line([(0, 900), (SIDE, 700)], "#eef2f5", 44)
    fuzzy = outline.filter(ImageFilter.GaussianBlur(4))
    return Image.composite(Image.fromarray(shaded), court, fuzzy)


if __name__ == "__main__":
    for draw in (clock, traffic_light, tennis_ball):
        small = draw().resize((SAVED_SIDE, SAVED_SIDE), Image.Resampling.LANCZOS)
        small.save(FOLDER / f"{draw.__name__.replace('_', '-')}.jpg", quality=88)
