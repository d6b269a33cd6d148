#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <optional>
#include <string>

namespace tools {

// CLI11 reads integers as C does, where 010 is 8. Gives the fault, if there is one.
inline std::string to_plain_decimal(std::string& text) {
  const size_t sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  if (text.size() == sign || text.find_first_not_of("0123456789", sign) != std::string::npos) {
    return '"' + text + "\" is not an integer in decimal digits";
  }
  text.erase(sign, std::min(text.find_first_not_of('0', sign), text.size() - 1) - sign);
  return "";
}

// Gives an exit status if the program should end, having printed its help or what is wrong.
inline std::optional<int> parse_arguments(CLI::App& app, int argc, char** argv) {
  app.set_version_flag("--version", JAGGED_VERSION);
  for (CLI::Option* option : app.get_options()) {
    const std::string type = option->get_type_name();
    if (type.starts_with("INT") || type.starts_with("UINT")) {
      option->transform(CLI::Validator(to_plain_decimal, ""));
    }
  }
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    // An unknown flag's value is taken for a file, and CLI11 would blame that first.
    for (const std::string& word : app.remaining()) {
      if (error.get_exit_code() == 0 || !word.starts_with('-') || word == "--") continue;
      return app.exit(CLI::ExtrasError("There is no flag " + word.substr(0, word.find('=')),
                                       CLI::ExitCodes::ExtrasError));
    }
    return app.exit(error);
  }
}

}  // namespace tools
