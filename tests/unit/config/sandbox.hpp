#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <fstream>

#include "config/load.hpp"

namespace tarry::config {

// The message of the Error that `action` throws.
template <typename Action>
std::string error_from(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

// A directory that stands in for the machine's root.
struct Sandbox {
  Sandbox() {
    std::string name = std::filesystem::temp_directory_path() / "tarry-config-XXXXXX";
    REQUIRE(mkdtemp(name.data()));
    root = sources.root = name;
    sources.environment["HOME"] = "/home/ann";
  }
  Sandbox(const Sandbox&) = delete;
  ~Sandbox() { std::filesystem::remove_all(root); }

  std::filesystem::path write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name, std::ios::binary) << text;
    return root / name;
  }

  Settings load_text(const std::string& text) {
    sources.file = write("t.yaml", text);
    return load(sources);
  }

  // Less the file's name, so that it starts with LINE:COLUMN.
  std::string error_of(const std::string& text) {
    const std::string message = error_from([&] { load_text(text); });
    const std::string file = (root / "t.yaml:").string();
    return message.starts_with(file) ? message.substr(file.size()) : message;
  }

  void check_errors(std::initializer_list<std::pair<std::string, std::string>> texts_and_starts) {
    for (const auto& [text, start] : texts_and_starts) {
      INFO(text.substr(0, 200));
      CHECK(error_of(text).substr(0, start.size()) == start);
    }
  }

  std::filesystem::path root;
  Sources sources;
};

}  // namespace tarry::config
