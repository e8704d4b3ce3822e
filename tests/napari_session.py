"""A user's round in the real napari: open, detect in view, correct, train, detect again.

It runs in a process of its own, in the folder that holds cells.csv and truth.csv.
"""

import time
from pathlib import Path

import napari
import numpy as np
from qtpy.QtWidgets import QApplication

import jaxcell
from jaxcell.napari_plugin.panel import Panel


def wait_until(is_done):
    deadline = time.monotonic() + 150
    while QApplication.processEvents() or not is_done():
        assert time.monotonic() < deadline, panel.status.value
        time.sleep(0.02)


def press(button):
    button.native.click()
    assert not panel.detect.enabled, panel.status.value  # the window stays alive meanwhile
    wait_until(lambda: panel.detect.enabled)
    return viewer.layers.selection.active


def f1(layer):
    view = panel.views[layer]
    inside = truth[((truth >= view.start) & (truth < view.stop - 1)).all(axis=1)]
    return jaxcell.evaluate(layer.data, inside, 5, voxel_size=view.voxel_size).f1


viewer, truth = napari.Viewer(), jaxcell.read_points("truth.csv")
viewer.window.resize(1300, 800)
image, opened = viewer.open("cells.csv", plugin="jaxcell")
assert image.multiscale and np.allclose(opened.data, jaxcell.read_points("cells.csv"))
assert image.scale.tolist() == opened.scale.tolist() == [2, 0.8, 0.8]
_, panel = viewer.window.add_plugin_dock_widget("jaxcell")
assert (panel.voxel_size.value, panel.diameter.value, panel.model.value) == (
    "2,0.8,0.8",
    10,
    "none",
)

viewer.scene.camera.center, viewer.scene.camera.zoom = (0, 200, 300), 7
viewer.dims.set_current_step(0, 14)
QApplication.processEvents()
assert viewer.dims.thickness[0] == 10
first = press(panel.detect)
view = panel.views[first]
assert (view.start[0], view.stop[0]) == (4, 25) and (view.stop - view.start)[1:].max() < 200
assert (view.start[1:] < (250, 375)).all() and (view.stop[1:] > (250, 375)).all()
assert f1(first) > 0.8 and not opened.visible

first.selected_data = {0}
first.remove_selected()
first.add([14, 250, 375])
panel.minutes.value = 0.1
second = press(panel.train)
kept = jaxcell.read_points(f"jaxcell-labels/data/{view.name}.csv")
np.testing.assert_allclose(kept + view.start, first.data, atol=0.01)
assert second is not first and panel.model.value.endswith("model") and f1(second) > 0.8
viewer.screenshot("napari.png", canvas_only=False, flash=False)

panel.keep.native.click()
assert "holds other corrections" in panel.status.value
panel.model.value = "missing"
press(panel.detect)
assert "does not exist" in panel.status.value

viewer.layers.clear()
viewer.window.remove_dock_widget("all")
*channels, opened = viewer.open("channels.csv", plugin="jaxcell")
assert [layer.visible for layer in channels] == [False, True, True]
viewer.reset_view()
panel = Panel(viewer)
assert (panel.image.value, panel.background.value) == (channels[2], channels[1])
assert len(press(panel.detect).data) == len(opened.data) == 30
panel.keep.native.click()
assert jaxcell.info(next(Path("jaxcell-labels/data").glob("three*.tif")))["channels"] == "3"

viewer.layers.clear()
(colours,) = viewer.open("colours.tif", plugin="jaxcell")
viewer.reset_view()
panel = Panel(viewer)
panel.voxel_size.value, panel.diameter.value = "1", 14
assert colours.rgb and len(press(panel.detect).data) == 90
viewer.close()
