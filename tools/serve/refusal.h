#pragma once

#include <stdexcept>
#include <string>

namespace server {

// The client's mistake, with the HTTP status that answers it.
class Refusal : public std::runtime_error {
 public:
  // The cause may quote the client's text, so it is cut short.
  Refusal(int status, const std::string& cause)
      : std::runtime_error(cause.substr(0, 300)), status(status) {}

  int status;
};

[[noreturn]] inline void refuse(const std::string& cause) { throw Refusal(400, cause); }

}  // namespace server
