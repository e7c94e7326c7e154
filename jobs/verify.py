"""spark-submit [spark options] jobs/verify.py [JOB.toml] [the options of `spark-rec verify`]"""

import sys

from spark_rec.cli import main

if __name__ == "__main__":
    main(["verify", *sys.argv[1:]])
