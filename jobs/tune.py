"""spark-submit [spark options] jobs/tune.py [JOB.toml] [the options of `spark-rec tune`]"""

import sys

from spark_rec.cli import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
