"""From a plan to jobs, and each job to a device."""
