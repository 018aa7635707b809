import math
import multiprocessing
import sys


def count(total):
    for _ in range(200):
        with total.get_lock():
            total.value += 1


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(3) as pool:
        print(pool.map(math.factorial, range(10)))
    total = context.Value("i")
    workers = [context.Process(target=count, args=[total]) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    with context.Manager() as manager:
        print(total.value, manager.dict(shared=True))
