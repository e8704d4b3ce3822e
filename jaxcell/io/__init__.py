"""Files in, arrays and tables out; and the one guard that every output goes through."""

from jaxcell.io.images import Reading, Volume, open_image
from jaxcell.io.outputs import Output, atomic, digest, read_versioned, write_json
from jaxcell.io.places import is_path, local_paths, recorded_name
