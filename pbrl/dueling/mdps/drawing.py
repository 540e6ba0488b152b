"""Rendering of a trajectory as a robot on a board, with a trail so that the last frame shows the whole path."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydantic import BaseModel

from pbrl.arrays import Frame
from pbrl.dueling.mdps.definition import CellMark, MdpDefinition
from pbrl.tasks.interface import FRAME_SIZE

CANVAS_SIZE = 2 * FRAME_SIZE  # Frames are downsampled by 2 for antialiasing.
CAPTION_HEIGHT, MARGIN = 64, 16
WALL_COLOR, FLOOR_COLOR, TEXT_COLOR = "#3c4250", "#f4f1ea", "#4a4f5c"
ROBOT_COLOR, KEY_COLOR = "#1f66d1", "#f5c211"
MARK_COLORS: dict[CellMark | None, str] = {"goal": "#57c271", "hazard": "#e5533d"}


class BoardCell(BaseModel):
    name: str
    column: int
    row: int
    mark: CellMark | None


class Board(BaseModel):
    """The layout, with one cell per state. It is stored as a segment's scene, and omits the true weights."""

    cells: list[BoardCell]
    actions: list[str]

    @classmethod
    def from_definition(cls, definition: MdpDefinition) -> Self:
        states = definition.states
        width = math.ceil(math.sqrt(len(states)))
        rows = definition.board or [[*states[start : start + width]] for start in range(0, len(states), width)]
        cells = {
            state: BoardCell(name=state, column=column, row=row, mark=definition.marks.get(state))
            for row, row_states in enumerate(rows)
            for column, state in enumerate(row_states)
            if state is not None
        }
        return cls(cells=[cells[state] for state in states], actions=definition.actions)


def draw_frames(board: Board, states: Sequence[int], actions: Sequence[int]) -> list[Frame]:
    """Return one frame per step."""
    painter = _BoardPainter(board)
    return [
        painter.draw_frame(states[: step + 1], f"Step {step + 1} of {len(states)}: {board.actions[action]}")
        for step, action in enumerate(actions)
    ]


class _BoardPainter:
    def __init__(self, board: Board) -> None:
        self._cells = board.cells
        positions = np.array([(cell.column, cell.row) for cell in board.cells])
        grid_shape = positions.max(axis=0) + 1
        available_size = np.array([CANVAS_SIZE, CANVAS_SIZE - CAPTION_HEIGHT]) - 2 * MARGIN
        self._cell_size = float((available_size / grid_shape).min())
        corners = MARGIN + (available_size - grid_shape * self._cell_size) / 2 + positions * self._cell_size
        self._centers = [(x, y) for x, y in (corners + self._cell_size / 2).tolist()]
        self._font = ImageFont.load_default(CAPTION_HEIGHT / 2)
        self._background = self._draw_background()

    def draw_frame(self, states: Sequence[int], caption: str) -> Frame:
        image = self._background.copy()
        draw, cell_size = ImageDraw.Draw(image), self._cell_size
        trail = [self._centers[state] for state in states]
        draw.line(trail, fill=ROBOT_COLOR, width=math.ceil(cell_size / 20), joint="curve")
        # A dot's size shows the state's visit count, which the trail does not.
        for state in set(states):
            radius = cell_size * min(0.06 * math.sqrt(states.count(state)), 0.22)
            draw.circle(self._centers[state], radius, ROBOT_COLOR)
        draw.circle(trail[-1], cell_size / 4, fill=ROBOT_COLOR, outline="white", width=math.ceil(cell_size / 30))
        for state, cell in enumerate(self._cells):
            if cell.mark == "key":
                has_key = state in states
                _draw_key(draw, trail[-1] if has_key else self._centers[state], cell_size / (6 if has_key else 3))
        draw.text((CANVAS_SIZE / 2, CANVAS_SIZE - CAPTION_HEIGHT / 2), caption, "white", self._font, anchor="mm")
        return np.asarray(image.reduce(2))

    def _draw_background(self) -> Image.Image:
        image = Image.new("RGB", (CANVAS_SIZE, CANVAS_SIZE), WALL_COLOR)
        draw, half = ImageDraw.Draw(image), self._cell_size / 2
        max_name_length = max(len(cell.name) for cell in self._cells)
        font = ImageFont.load_default(self._cell_size * min(0.17, 1.7 / max_name_length))
        for cell, (x, y) in zip(self._cells, self._centers, strict=True):
            color = MARK_COLORS.get(cell.mark, FLOOR_COLOR)
            draw.rectangle((x - half, y - half, x + half, y + half), fill=color, outline=WALL_COLOR, width=2)
            draw.text((x - 0.88 * half, y - 0.9 * half), cell.name, TEXT_COLOR, font)
        return image


def _draw_key(draw: ImageDraw.ImageDraw, center: tuple[float, float], radius: float) -> None:
    (x, y), width = center, math.ceil(radius / 4)
    draw.circle((x - 0.55 * radius, y), 0.45 * radius, outline=KEY_COLOR, width=width)
    draw.line([(x - 0.15 * radius, y), (x + radius, y)], fill=KEY_COLOR, width=width)
    for offset in (0.5, 0.88):
        draw.line([(x + offset * radius, y), (x + offset * radius, y + 0.45 * radius)], fill=KEY_COLOR, width=width)
