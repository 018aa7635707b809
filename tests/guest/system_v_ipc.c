/* System V shared memory, semaphores and message queues. */
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include "check.h"

static int attachments(int id) {
  struct shmid_ds status;
  return shmctl(id, IPC_STAT, &status) == 0 ? (int)status.shm_nattch : -1;
}

static void memory(void) {
  int id = shmget(IPC_PRIVATE, 3 * PAGE - 1, 0600);
  char* bytes = shmat(id, NULL, 0);
  MUST(bytes != MAP_FAILED && shmctl(id, IPC_RMID, NULL) == 0);
  pid_t child = fork();
  if (child == 0) _exit(bytes[PAGE] = (char)attachments(id));
  CHECK(exits_with(child, 2) && bytes[PAGE] == 2, "a child shares it and is counted");
  CHECK(attachments(id) == 1, "until it exits");
  char* again = shmat(id, NULL, SHM_RDONLY);
  CHECK(again[PAGE] == 2, "a removed segment can be attached while it lasts");
  CHECK(FAILS(mprotect(again, PAGE, PROT_WRITE), EACCES), "read-only stays so");
  CHECK(FAILS(shmat(id, bytes, 0), EINVAL), "no overlap without SHM_REMAP");
  CHECK(FAILS(shmdt(bytes + PAGE), EINVAL), "detach takes the start");
  MUST(mprotect(bytes + PAGE, PAGE, PROT_READ) == 0 && shmdt(bytes) == 0);
  CHECK(attachments(id) == 1, "and all the pieces");
  CHECK(shmdt(again) == 0 && attachments(id) == -1, "the last detach destroys it");
}

static int change(int id, unsigned short number, short by, short flags) {
  return semop(id, &(struct sembuf){number, by, flags}, 1);
}

static void semaphores(void) {
  int id = semget(IPC_PRIVATE, 2, 0600);
  MUST(semctl(id, 0, SETALL, (unsigned short[]){1, 0}) == 0);
  struct sembuf both[] = {{0, -1, 0}, {1, -1, 0}};
  CHECK(FAILS(semtimedop(id, both, 2, &(struct timespec){0, 1000000}), EAGAIN) &&
            semctl(id, 0, GETVAL) == 1,
        "all or nothing");
  CHECK(FAILS(change(id, 0, 32767, 0), ERANGE) && FAILS(change(id, 2, 1, 0), EFBIG), "bounds");
  pid_t child = fork();
  if (child == 0) _exit(change(id, 0, -1, SEM_UNDO) || change(id, 1, 5, SEM_UNDO));
  CHECK(exits_with(child, 0) && semctl(id, 0, GETVAL) == 1 && semctl(id, 1, GETVAL) == 0 &&
            semctl(id, 0, GETPID) == child,
        "SEM_UNDO");

  if ((child = fork()) == 0) _exit(change(id, 0, 0, 0));
  while (semctl(id, 0, GETZCNT) != 1) nap_ms(1);
  MUST(change(id, 0, -1, 0) == 0 && change(id, 0, 1, 0) == 0);
  CHECK(exits_with(child, 0), "a passing zero is seen");
  if ((child = fork()) == 0) _exit(FAILS(change(id, 1, -1, 0), EIDRM));
  while (semctl(id, 1, GETNCNT) != 1) nap_ms(1);
  CHECK(semctl(id, 0, IPC_RMID) == 0 && exits_with(child, 1), "removal wakes waiters");
}

static void messages(void) {
  static struct {
    long type;
    char text[8192];
  } m;
  key_t key = 0x6b760000 + getpid();
  int id = msgget(key, IPC_CREAT | IPC_EXCL | 0600);
  CHECK(msgget(key, 0) == id && FAILS(msgget(key, IPC_CREAT | IPC_EXCL), EEXIST), "keys");
  for (m.type = 4; m.type > 0; --m.type) MUST(msgsnd(id, &m, m.type, 0) == 0);
  CHECK(msgrcv(id, &m, 9, -3, 0) == 1, "the lowest type");
  CHECK(msgrcv(id, &m, 9, 4, MSG_EXCEPT) == 3, "any other type");
  CHECK(FAILS(msgrcv(id, &m, 1, 2, 0), E2BIG) && msgrcv(id, &m, 1, 2, MSG_NOERROR) == 1, "length");
  CHECK(FAILS(msgrcv(id, &m, 9, 7, IPC_NOWAIT), ENOMSG), "no such type");
  while (msgsnd(id, &m, sizeof m.text, IPC_NOWAIT) == 0) continue;
  pid_t child = fork();
  if (child == 0) _exit(msgsnd(id, &m, sizeof m.text, 0));
  nap_ms(20);
  CHECK(msgrcv(id, &m, sizeof m.text, 2, 0) > 0 && exits_with(child, 0), "a sender waits for room");
  CHECK(msgctl(id, IPC_RMID, NULL) == 0 && FAILS(msgget(key, 0), ENOENT), "removal frees the key");
}

int main(void) {
  memory();
  semaphores();
  messages();
}
