/* Links, "..", trailing slashes and openat2's restrictions. */
#include <linux/openat2.h>

#include "scratch.h"

static long open2(int dirfd, const char* path, uint64_t resolve) {
  return syscall(SYS_openat2, dirfd, path, &(struct open_how){.resolve = resolve}, 24);
}

int main(void) {
  struct stat st, other;
  char path[4096];
  enter_scratch();
  MUST(mkdir("a", 0755) == 0 && mkdir("a/b", 0755) == 0 && mkdir("a/b/c", 0755) == 0);
  put("a/file", "in a");
  put("file", "at top");
  snprintf(path, sizeof path, "%s/a/b", scratch);
  MUST(symlink("a/b", "near") == 0 && symlink(path, "far") == 0 && symlink("loop", "loop") == 0);
  MUST(symlink("../../file", "a/b/up") == 0 && symlink("a/new", "dangling") == 0);

  CHECK(holds("near/../file", "in a"), "'..' after a link is the target's parent");
  CHECK(holds("far/c/../../file", "in a"), "also after an absolute link");
  CHECK(holds("near/up", "at top"), "a link's text starts at its real directory");
  CHECK(holds(".//a/./b/c/..//../../file", "at top"), "dots and doubled slashes cancel");
  CHECK(FAILS(stat("missing/../file", &st), ENOENT), "'..' does not hide a missing directory");
  CHECK(FAILS(stat("file/../file", &st), ENOTDIR), "nor a file");
  CHECK(FAILS(stat("file/", &st), ENOTDIR) && FAILS(stat("file/.", &st), ENOTDIR),
        "a trailing slash needs a directory");
  CHECK(lstat("near/", &st) == 0 && S_ISDIR(st.st_mode), "and follows a link");
  CHECK(lstat("near", &st) == 0 && S_ISLNK(st.st_mode), "lstat sees the link");
  CHECK(FAILS(stat("loop", &st), ELOOP) && FAILS(open("loop/x", O_RDONLY), ELOOP), "a loop ends");
  CHECK(FAILS(open("near", O_RDONLY | O_NOFOLLOW), ELOOP), "O_NOFOLLOW refuses a link");
  CHECK(FAILS(stat("", &st), ENOENT), "an empty path names nothing");
  CHECK(stat("/../..", &st) == 0 && stat("/", &other) == 0 && st.st_ino == other.st_ino,
        "the root is its own parent");
  snprintf(path, sizeof path, "/proc/self/../..%s/../../proc/self/cwd/a/file", scratch);
  CHECK(holds(path, "in a"), "a path may cross file systems and magic links");
  memset(path, 'x', 256), path[256] = 0;
  CHECK(FAILS(stat(path, &st), ENAMETOOLONG), "a name has at most 255 bytes");

  CHECK(FAILS(open("dangling", O_WRONLY | O_CREAT | O_EXCL, 0644), EEXIST), "O_EXCL sees the link");
  put("dangling", "made");
  CHECK(holds("a/new", "made"), "O_CREAT makes a dangling link's target");
  CHECK(FAILS(open("new/", O_WRONLY | O_CREAT, 0644), EISDIR), "but no directory");
  CHECK(FAILS(mkdir("/usr", 0755), EEXIST) && FAILS(mkdir("/", 0755), EEXIST), "mkdir sees EEXIST");
  CHECK(FAILS(rmdir("a/."), EINVAL) && FAILS(rmdir("a/b/.."), ENOTEMPTY), "rmdir refuses dots");

  int a = open("a", O_PATH), link = open("near", O_PATH | O_NOFOLLOW);
  CHECK(readlinkat(link, "", path, sizeof path) == 3, "O_PATH holds a link itself");
  CHECK(FAILS(read(a, path, 1), EBADF) && fstat(a, &st) == 0, "and allows fstat but not read");
  CHECK(FAILS(open2(a, "b/up", RESOLVE_BENEATH), EXDEV), "RESOLVE_BENEATH stops an escape");
  CHECK(open2(a, "b/../file", RESOLVE_BENEATH) >= 0, "and nothing else");
  CHECK(read(open2(a, "/b/up", RESOLVE_IN_ROOT), path, 9) == 4, "RESOLVE_IN_ROOT clamps it");
  CHECK(FAILS(open2(AT_FDCWD, "near/c", RESOLVE_NO_SYMLINKS), ELOOP), "RESOLVE_NO_SYMLINKS");
  CHECK(FAILS(open2(AT_FDCWD, "/proc/self/cwd", RESOLVE_NO_MAGICLINKS), ELOOP), "NO_MAGICLINKS");
  CHECK(FAILS(open2(AT_FDCWD, "/proc/version", RESOLVE_NO_XDEV), EXDEV), "RESOLVE_NO_XDEV");

  MUST(chdir("a/b/c") == 0 && rename("../c", "../../moved") == 0);
  CHECK(getcwd(path, sizeof path) && strstr(path, "/a/moved"), "getcwd follows a rename");
  CHECK(holds("../file", "in a"), "and so does '..'");
  MUST(rmdir("../moved") == 0);
  CHECK(!getcwd(path, sizeof path) && errno == ENOENT, "a removed directory has no name");

  int temporary = openat(a, ".", O_TMPFILE | O_WRONLY, 0600);
  snprintf(path, sizeof path, "/proc/self/fd/%d", temporary);
  MUST(write(temporary, "late", 4) == 4 && fchdir(a) == 0);
  CHECK(linkat(AT_FDCWD, path, a, "named", AT_SYMLINK_FOLLOW) == 0 && holds("named", "late"),
        "an O_TMPFILE file can be given a name");
  return leave_scratch();
}
