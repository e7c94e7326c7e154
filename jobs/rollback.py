"""spark-submit [spark options] jobs/rollback.py [JOB.toml] [the options of `spark-rec rollback`]"""

import sys

from spark_rec.cli import main

if __name__ == "__main__":
    main(["rollback", *sys.argv[1:]])
