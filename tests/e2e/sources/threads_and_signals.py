import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

with ThreadPoolExecutor(8) as pool:
    print(sum(pool.map(lambda n: sum(range(n)), range(1000))))

signal.signal(signal.SIGALRM, signal.default_int_handler)
for interrupted in (lambda: time.sleep(100), lambda: any(False for _ in iter(int, 1))):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        interrupted()
    except KeyboardInterrupt:
        print("interrupted")

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
waiter = threading.Thread(target=lambda: print(signal.sigwait([signal.SIGUSR1])))
waiter.start()
os.kill(os.getpid(), signal.SIGUSR1)
waiter.join()
