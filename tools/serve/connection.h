#pragma once

#include <httplib.h>

#include <array>
#include <chrono>
#include <string>
#include <string_view>

namespace server {

// A client's socket, with a deadline for each request to arrive and for each answer to leave.
// httplib's own stream limits only the wait for the next byte, and hides the socket from a handler.
class Connection final : public httplib::Stream {
 public:
  using Clock = std::chrono::steady_clock;

  // The one that this thread serves.
  static Connection& current();

  // Closes the socket in the end.
  Connection(int socket, std::chrono::seconds timeout);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() override;

  // Whether a request, or the end of the stream, came within `patience`. Its clock then starts.
  bool wait_for_request(std::chrono::milliseconds patience);
  Clock::duration request_age() const { return Clock::now() - request_start_; }
  // Whether a deadline has cut a request or an answer short.
  bool is_late() const { return is_late_; }
  bool client_has_left() const;

  // For when the rest of the request has not been read, and would be taken for the next one.
  void close_after_answer() { is_closing_ = true; }
  bool is_closing() const { return is_closing_; }
  // Skips what the client is still sending, for a while. Closing on that would lose it the answer.
  void linger();

  ssize_t read(char* data, size_t size) override;
  ssize_t write(const char* data, size_t size) override;
  int socket() const override { return socket_; }
  bool is_readable() const override { return !unread_.empty(); }
  // Nothing here needs the addresses.
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}

  // Each version of httplib has some of these. It is read and write that wait.
  // NOLINTBEGIN(modernize-use-override, readability-convert-member-functions-to-static)
#pragma GCC diagnostic push
#ifdef __clang__
#pragma GCC diagnostic ignored "-Winconsistent-missing-override"
#endif
  bool is_writable() const { return true; }
  bool wait_readable() const { return true; }
  bool wait_writable() const { return true; }
  time_t duration() const { return 0; }
#pragma GCC diagnostic pop
  // NOLINTEND(modernize-use-override, readability-convert-member-functions-to-static)

 private:
  bool becomes_ready(short events, Clock::time_point deadline) const;

  int socket_;
  std::chrono::seconds timeout_;
  Clock::time_point request_start_;
  Clock::time_point answer_start_;
  bool is_answering_ = false;
  bool is_late_ = false;
  bool is_closing_ = false;
  std::array<char, 16384> buffer_ = {};
  std::string_view unread_;
};

// Serves each client through a Connection.
class HttpServer final : public httplib::Server {
 public:
  explicit HttpServer(std::chrono::seconds request_timeout) : request_timeout_(request_timeout) {}

 private:
  bool process_and_close_socket(int socket) override;
  bool has_next_request(Connection& connection) const;

  // Newer versions of httplib also take the addresses.
  template <class Self>
  static bool answer(Self& self, Connection& connection, bool is_last, bool& is_closed) {
    if constexpr (requires { self.process_request(connection, is_last, is_closed, {}); }) {
      return self.process_request(connection, is_last, is_closed, {});
    } else {
      return self.process_request(connection, "", 0, "", 0, is_last, is_closed, {});
    }
  }

  std::chrono::seconds request_timeout_;
};

}  // namespace server
