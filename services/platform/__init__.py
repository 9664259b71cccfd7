"""All that is Linux's: processes, their tags, cgroups, accounts and disks."""
