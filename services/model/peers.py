from roost.services.model.job_families import Strike as Strike
from roost.services.model.job_families import family_of as family_of
