/* Ids and capabilities change by Linux's rules. Root drops to an ordinary user first, so both kinds
 * of caller print the same. */
#include <grp.h>
#include <linux/capability.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#include "check.h"

static struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
static struct __user_cap_data_struct caps[2];

static int has(unsigned set, int capability) { return set >> capability & 1; }
static void read_caps(void) { MUST(syscall(SYS_capget, &header, caps) == 0); }

static void drop_root(void) {
  gid_t groups[4] = {30, 10, 20};
  uid_t real, effective, saved;
  MUST(setgroups(3, groups) == 0 && FAILS(getgroups(2, groups), EINVAL));
  MUST(getgroups(4, groups) == 3 && groups[0] == 10 && groups[2] == 30);

  MUST(seteuid(1000) == 0 && prctl(PR_GET_DUMPABLE) != 1);
  read_caps();
  MUST(caps[0].effective == 0 && has(caps[0].permitted, CAP_SETUID));
  MUST(seteuid(0) == 0 && setfsuid(1000) == 0);
  read_caps();
  MUST(has(caps[0].effective, CAP_SETUID) && !has(caps[0].effective, CAP_CHOWN));

  MUST(setreuid(-1, 1000) == 0 && getresuid(&real, &effective, &saved) == 0);
  MUST(real == 0 && effective == 1000 && saved == 1000 && seteuid(0) == 0);

  MUST(prctl(PR_SET_KEEPCAPS, 1) == 0 && setgid(1000) == 0 && setuid(1000) == 0);
  read_caps();
  MUST(caps[0].effective == 0 && has(caps[0].permitted, CAP_SETUID));
  memset(caps, 0, sizeof caps);
  MUST(syscall(SYS_capset, &header, caps) == 0);
}

int main(void) {
  if (geteuid() == 0) drop_root();
  uid_t me = getuid();
  CHECK(FAILS(setuid(0), EPERM) && FAILS(setresuid(-1, 0, -1), EPERM) &&
            FAILS(setregid(getgid() + 1, -1), EPERM) && FAILS(setgroups(0, NULL), EPERM),
        "an ordinary user cannot take other ids");
  CHECK(setresuid(me, me, me) == 0 && FAILS(setuid(-1), EINVAL), "it can keep its own");
  CHECK(setfsuid(0) == (int)me && setfsuid(-1) == (int)me, "a refused setfsuid changes nothing");

  caps[0].permitted = 1 << CAP_KILL;
  CHECK(FAILS(syscall(SYS_capset, &header, caps), EPERM), "capset cannot add a capability");
  header.version = 0;
  CHECK(syscall(SYS_capget, &header, NULL) == 0 && header.version == _LINUX_CAPABILITY_VERSION_3,
        "capget tells its version");
  CHECK(FAILS(prctl(PR_CAPBSET_DROP, CAP_KILL), EPERM) && FAILS(prctl(PR_CAPBSET_READ, 99), EINVAL),
        "the bounding set is guarded");
  CHECK(FAILS(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL, 0, 0), EPERM),
        "an ambient capability must be held already");
  CHECK(FAILS(sethostname("x", 1), EPERM), "the host name needs a capability");
  return 0;
}
