#include "tools/serve/connection.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace server {
namespace {

using std::chrono::milliseconds;

thread_local Connection* current_connection = nullptr;

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Connection& Connection::current() { return *current_connection; }

Connection::Connection(int socket, std::chrono::seconds timeout)
    : socket_(socket), timeout_(timeout) {
  current_connection = this;
}

Connection::~Connection() {
  current_connection = nullptr;
  shutdown(socket_, SHUT_RDWR);
  close(socket_);
}

bool Connection::becomes_ready(short events, Clock::time_point deadline) const {
  pollfd watched{.fd = socket_, .events = events, .revents = 0};
  for (;;) {
    const auto left = std::chrono::ceil<milliseconds>(deadline - Clock::now()).count();
    const int ready = poll(&watched, 1, static_cast<int>(std::max<int64_t>(left, 0)));
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

bool Connection::wait_for_request(milliseconds patience) {
  if (unread_.empty() && !becomes_ready(POLLIN, Clock::now() + patience)) return false;
  request_start_ = Clock::now();
  return true;
}

bool Connection::client_has_left() const { return becomes_ready(POLLRDHUP, Clock::now()); }

void Connection::linger() {
  shutdown(socket_, SHUT_WR);
  const auto deadline = Clock::now() + std::chrono::seconds(2);
  while (Clock::now() < deadline && becomes_ready(POLLIN, deadline) &&
         recv(socket_, buffer_.data(), buffer_.size(), MSG_DONTWAIT) > 0) {
  }
}

ssize_t Connection::read(char* data, size_t size) {
  is_answering_ = false;
  while (unread_.empty()) {
    is_late_ |= request_age() > timeout_ || !becomes_ready(POLLIN, request_start_ + timeout_);
    if (is_late_) return -1;
    const ssize_t received = recv(socket_, buffer_.data(), buffer_.size(), MSG_DONTWAIT);
    if (received == 0 || (received < 0 && !should_retry())) return received;
    if (received > 0) unread_ = {buffer_.data(), static_cast<size_t>(received)};
  }
  const size_t count = unread_.copy(data, size);
  unread_.remove_prefix(count);
  return static_cast<ssize_t>(count);
}

ssize_t Connection::write(const char* data, size_t size) {
  if (!std::exchange(is_answering_, true)) answer_start_ = Clock::now();
  for (size_t done = 0; done < size;) {
    const ssize_t sent = send(socket_, data + done, size - done, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0) {
      done += sent;
    } else if (!should_retry() || !becomes_ready(POLLOUT, answer_start_ + timeout_)) {
      is_late_ = true;
      return -1;
    }
  }
  return static_cast<ssize_t>(size);
}

bool HttpServer::has_next_request(Connection& connection) const {
  // In steps, so that an idle client does not delay a stop.
  constexpr milliseconds kStep(250);
  const auto end = Connection::Clock::now() + std::chrono::seconds(keep_alive_timeout_sec_);
  while (svr_sock_ != INVALID_SOCKET && Connection::Clock::now() < end) {
    if (connection.wait_for_request(kStep)) return true;
  }
  return false;
}

bool HttpServer::process_and_close_socket(int socket) {
  Connection connection(socket, request_timeout_);
  for (size_t left = keep_alive_max_count_; left > 0 && has_next_request(connection); --left) {
    bool is_closed = false;
    if (!answer(*this, connection, left == 1, is_closed) || connection.is_late()) return false;
    if (connection.is_closing()) connection.linger();
    if (is_closed || connection.is_closing()) break;
  }
  return true;
}

}  // namespace server
