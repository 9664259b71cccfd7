"""HTCondor's submit language. See docs/submit-files.md."""

from roost.formats.submit.attributes import canonical_name
from roost.formats.submit.containers import image_kind
from roost.formats.submit.context import Context
from roost.formats.submit.description import Description
from roost.formats.submit.errors import SubmitError
from roost.formats.submit.launch import argv, environment, java_options, quote_arguments, substitute_match
from roost.formats.submit.mirror import as_seen_from
from roost.formats.submit.submission import Submission
from roost.formats.submit.values import file_list, remaps, signal_number
