# The real CollegeMsg log, which is installed with the package.
_target_: pigi.data.datasets.college
