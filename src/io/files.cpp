#include "src/io/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <new>
#include <random>
#include <thread>
#include <utility>

namespace jagged::io {
namespace {

namespace fs = std::filesystem;

void check_regular(const FileAccess& access, const struct stat& status) {
  if (S_ISREG(status.st_mode)) return;
  access.fail("it is {}, not a regular file", S_ISDIR(status.st_mode)    ? "a folder"
                                              : S_ISFIFO(status.st_mode) ? "a pipe"
                                                                         : "a device or a socket");
}

std::chrono::nanoseconds duration_of(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Files are stamped by a clock that ticks every few milliseconds. A second write within the tick of
// the first could not be told from it.
void wait_for_tick_after(std::chrono::nanoseconds modified) {
  using namespace std::chrono_literals;
  for (;; std::this_thread::sleep_for(500us)) {
    timespec now = {};
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (duration_of(now) > modified || modified - duration_of(now) > 20ms) return;
  }
}

// The absolute path that a plain write would reach, though its file need not exist yet.
fs::path follow_links(const FileAccess& access) try {
  constexpr int kMaxLinks = 40;
  fs::path path = fs::absolute(access.path);
  for (int links = 0; fs::is_symlink(path); ++links) {
    if (links == kMaxLinks) access.fail("it leads through more than {} links", kMaxLinks);
    path = path.parent_path() / fs::read_symlink(path);
  }
  return path;
} catch (const fs::filesystem_error& error) {
  access.fail("cannot find its folder: {}", error.code().message());
}

}  // namespace

std::shared_ptr<char> allocate_elements(size_t bytes) {
  constexpr size_t kMinMapped = size_t{1} << 18;
  static constexpr std::align_val_t kCacheLine{64};
  if (bytes < kMinMapped) {
    return {static_cast<char*>(operator new(bytes, kCacheLine)),
            [](char* data) { operator delete(data, kCacheLine); }};
  }
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  // Page faults would otherwise take longer than the reading.
  madvise(pages, bytes, MADV_HUGEPAGE);
  return {static_cast<char*>(pages), [bytes](char* data) { munmap(data, bytes); }};
}

Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

// Without O_NONBLOCK, opening a pipe waits for a writer.
InputFile::InputFile(const FileAccess& access)
    : path_(access.path),
      file_(open(access.system_path(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)) {
  struct stat status = {};
  if (file_.number < 0 || fstat(file_.number, &status) != 0) access.fail_step("open it");
  check_regular(access, status);
  size_ = status.st_size;
  if (size_ == 0) access.fail("the file is empty");
  modified_ = duration_of(status.st_mtim);
  wait_for_tick_after(modified_);
}

void InputFile::read(std::string_view operation, uint64_t offset, std::span<char> into) const {
  const FileAccess access{operation, path_};
  while (!into.empty()) {
    const ssize_t count = pread(file_.number, into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) access.fail_step("read it");
    if (count == 0) break;
    into = into.subspan(count);
    offset += count;
  }
  struct stat status = {};
  if (fstat(file_.number, &status) != 0) access.fail_step("read it");
  if (!into.empty() || std::cmp_not_equal(status.st_size, size_) ||
      duration_of(status.st_mtim) != modified_) {
    access.fail("it has been written to since it was opened; load it again");
  }
}

std::string InputFile::read_start(std::string_view operation, uint64_t bytes) const {
  std::string text(std::min(bytes, size_), '\0');
  read(operation, 0, text);
  return text;
}

std::shared_ptr<const char> InputFile::map(std::string_view operation) const {
  // With copy-on-write pages, another library's stray write neither ends the process nor reaches
  // the file.
  void* data =
      mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file_.number, 0);
  if (data == MAP_FAILED) FileAccess{operation, path_}.fail_step("map it");
  return {static_cast<char*>(data), [size = size_](char* mapped) { munmap(mapped, size); }};
}

AtomicFile::AtomicFile(FileAccess access) : access_(std::move(access)) {
  struct stat old = {};
  const bool replaces = stat(access_.system_path(), &old) == 0;
  if (!replaces && errno != ENOENT) access_.fail_step("create it");
  if (replaces) check_regular(access_, old);
  destination_ = follow_links(access_);

  // Not derived from the file's own name, which may be as long as a name can be.
  std::random_device random;
  temporary_ = destination_.parent_path() / fmt::format(".jagged-{:x}{:x}.tmp", random(), random());
  const mode_t mode = replaces ? old.st_mode & 0777 : 0666;
  file_.number = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (file_.number < 0) access_.fail_step("create a file in its folder");
  // Undoes the umask. A file system that refuses leaves the file no more open than it was.
  if (replaces) fchmod(file_.number, mode);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_.number, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) access_.fail_step("write it");
    if (written > 0) bytes.remove_prefix(written);
  }
}

void AtomicFile::commit() {
  if (fsync(file_.number) != 0) access_.fail_step("write it");
  if (rename(temporary_.c_str(), destination_.c_str()) != 0) access_.fail_step("put it in place");
  temporary_.clear();
  // Makes the rename outlast a power cut. The old file is gone, so it is too late to fail.
  const Descriptor folder(open(destination_.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  if (folder.number >= 0) fsync(folder.number);
}

}  // namespace jagged::io
