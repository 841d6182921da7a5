import multiprocessing as mp
import sqlite3

DB = sqlite3.connect("results.db", isolation_level=None)
DB.execute("DROP TABLE IF EXISTS scores")
DB.execute("CREATE TABLE scores (score)")


def work():
    return DB.execute("SELECT * FROM scores").fetchall()


if __name__ == "__main__":
    DB.execute("INSERT INTO scores VALUES (1)")
    with mp.Pool(1) as pool:
        print(pool.apply(work), work())
