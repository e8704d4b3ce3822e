"""The panel: detect in view, correct, train, and again."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from magicgui import widgets
from napari.layers import Image, Points
from napari.qt.threading import create_worker

import jaxcell
from jaxcell.napari_plugin.reader import points_layer, thicken
from jaxcell.napari_plugin.view import View

SEARCHED = "searched"


class Panel(widgets.Container):
    """Each search makes a new layer, so that no correction is ever lost to one."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.viewer = napari_viewer
        self.views: dict[Any, View] = {}
        self.image = widgets.ComboBox(choices=self._images, label="Image")
        self.others = widgets.Select(choices=self._images, label="More channels")
        self.background = widgets.ComboBox(choices=self._images, nullable=True, label="Background")
        self.voxel_size = widgets.LineEdit(label="Voxel size (µm)", tooltip="z,y,x or y,x")
        self.diameter = widgets.FloatSpinBox(min=0, max=10_000, step=1, label="Diameter (µm)")
        self.model = widgets.LineEdit(label="Model", tooltip="A folder, none, or empty for bundled")
        self.detect = widgets.PushButton(text="Detect in view")
        self.folder = widgets.FileEdit(value="jaxcell-labels", mode="d", label="Labels in")
        self.keep = widgets.PushButton(text="Keep corrected points")
        self.minutes = widgets.FloatSpinBox(value=1, min=0.1, max=600, step=0.5, label="Minutes")
        self.train = widgets.PushButton(text="Keep, train and detect again")
        self.status = widgets.TextEdit()
        self.status.read_only = True
        settings = (
            self.image,
            self.others,
            self.background,
            self.voxel_size,
            self.diameter,
            self.model,
        )
        steps = self.detect, self.folder, self.keep, self.minutes, self.train, self.status
        super().__init__(widgets=[*settings, *steps])
        self.buttons = {self.detect: self._detect, self.keep: self._keep, self.train: self._train}
        for button, action in self.buttons.items():
            button.clicked.connect(partial(self._explaining, action))
        self._take_channels()
        self.image.changed.connect(self._take_settings)
        for event in self.viewer.layers.events.inserted, self.viewer.layers.events.removed:
            event.connect(self.reset_choices)
        self._take_settings()

    def _images(self, _: Any = None) -> list[tuple[str, Image]]:
        return [(layer.name, layer) for layer in self.viewer.layers if isinstance(layer, Image)]

    def _take_channels(self) -> None:
        """Those of the run whose image was opened."""
        layers = [layer for _, layer in self._images() if "record" in layer.metadata]
        record = layers[0].metadata["record"] if layers else {}
        layers = [layer for layer in layers if layer.metadata["record"] == record]
        if record.get("channel") is not None and len(layers) > 1:
            self.image.value, *others = (layers[i] for i in np.ravel(record["channel"]))
            background = record.get("background_channel")
            self.others.value = others
            self.background.value = None if background is None else layers[background]

    def _take_settings(self) -> None:
        """A scale of all ones is napari's default, and no voxel size."""
        if (layer := self.image.value) is None:
            return
        record = layer.metadata.get("record", {})
        is_known = record or (layer.scale != 1).any()
        self.voxel_size.value = ",".join(f"{size:g}" for size in layer.scale) if is_known else ""
        self.diameter.value = record.get("diameter") or self.diameter.value
        if "model" in record:
            path = record["model"]["path"] if record["model"] else "none"
            self.model.value = "" if path in (None, "bundled") else path

    def _explaining(self, action: Callable[[], Any], *_: Any) -> None:
        try:
            action()
        except jaxcell.InputError as error:
            self.status.value = str(error)

    def _in_background(self, words: str, work: Callable[[], Any], then: Callable[..., Any]) -> None:
        def ended(next_step: Callable[[Any], Any], outcome: Any) -> None:
            for button in self.buttons:
                button.enabled = True
            self._explaining(partial(next_step, outcome))

        def failed(error: Exception) -> None:
            self.status.value = str(error)

        for button in self.buttons:
            button.enabled = False
        self.status.value = words
        signals = {"returned": partial(ended, then), "errored": partial(ended, failed)}
        create_worker(work, _connect=signals, _start_thread=True)

    def _view(self) -> View:
        if self.image.value is None:
            raise jaxcell.InputError("Open an image first.")
        try:
            size = tuple(float(length) for length in self.voxel_size.value.split(","))
        except ValueError:
            size = ()
        if not (size and min(size) > 0 and self.diameter.value):
            raise jaxcell.InputError("Give the voxel size, such as 2,0.65,0.65, and the diameter.")
        size *= self.image.value.ndim if len(size) == 1 else 1
        view = View.of(self.image.value, self.viewer, size, self.diameter.value)
        return view.with_channels(self.viewer, self.others.value, self.background.value)

    def _detect(self) -> None:
        view, model, diameter = self._view(), self.model.value.strip() or None, self.diameter.value
        dark = view.layer.metadata.get("record", {}).get("dark")

        def show(cells: jaxcell.Cells) -> None:
            for layer in [layer for layer in self.viewer.layers if isinstance(layer, Points)]:
                layer.visible = False
            self._outline(view)
            data, about, _ = points_layer(
                cells.positions, "cells", view.voxel_size, diameter, cells.columns.get("class")
            )
            self.views[self.viewer.add_points(data, **about | _placement(view.layer))] = view
            view.layer.projection_mode = "none"
            length = diameter * cells.record["stretch"]
            thicken(self.viewer, length / view.voxel_size[-1] * view.layer.scale[-1])
            self.status.value = f"{len(cells)} cells. Correct them in the box, on all its planes."

        self._in_background(
            "Detecting…", partial(view.detect, diameter, model=model, dark=dark), show
        )

    def _outline(self, view: View) -> None:
        for layer in [layer for layer in self.viewer.layers if SEARCHED in layer.metadata]:
            self.viewer.layers.remove(layer)
        style = {"face_color": "transparent", "edge_color": "deepskyblue", "edge_width": 0.5}
        about = {"name": SEARCHED, "metadata": {SEARCHED: True}} | style | _placement(view.layer)
        self.viewer.add_shapes(view.corners, shape_type="polygon", **about).editable = False

    def _keep(self) -> Path:
        """The selected points in the box that they were found in, or else in what is in view."""
        layer = self.viewer.layers.selection.active
        if not isinstance(layer, Points):
            raise jaxcell.InputError("Select the layer of points that you corrected.")
        view, data = self.views.get(layer) or self._view(), Path(self.folder.value, "data")
        path, points = data / f"{view.name}.tif", view.points_in(layer)
        if path.exists() and layer.metadata.get("kept") != path:
            earlier = jaxcell.read_points(path.with_suffix(".csv"))
            now = points.filter([*"zyx"]).to_numpy()
            if earlier.shape != now.shape or not np.allclose(earlier, now, atol=0.01):
                raise jaxcell.InputError(
                    f"{path.with_suffix('.csv')} holds other corrections of this box. Move the "
                    "view, or delete that file and its image."
                )
        jaxcell.write_labelled(path, view.read(), view.voxel_size, points, colour=view.layer.rgb)
        layer.metadata["kept"] = path
        self.status.value = f"Kept {len(points)} points in {path.parent}."
        return data

    def _train(self) -> None:
        data = self._keep()
        options = {"diameter": self.diameter.value, "minutes": self.minutes.value}
        options |= self._view().channels

        def again(model: jaxcell.Model) -> None:
            self.model.value = str(model.path)
            self._detect()

        self._in_background(
            "Training…", lambda: jaxcell.train(data, data.parent / "model", **options), again
        )


def _placement(layer: Any) -> dict[str, Any]:
    return {
        name: getattr(layer, name) for name in ("scale", "translate", "rotate", "shear", "affine")
    }
