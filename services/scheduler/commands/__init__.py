"""What users and administrators ask the scheduler to change."""

from roost.protocol import attributes as attributes
from roost.services.model.matching import entitlements as entitlements
