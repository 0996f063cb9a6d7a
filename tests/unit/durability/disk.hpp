// A SQLite VFS that keeps its files in memory, knows which writes are not yet synced, and fails when it is told to.
#pragma once

#include <sqlite3.h>

#include <functional>
#include <map>
#include <memory>

#include "tests/unit/simulation/dice.hpp"

namespace tarry::simulation {

class Disk {
 public:
  using Image = std::map<std::string, std::string>;  // files by name, without their directory
  struct Step {
    enum class Kind : std::uint8_t { kRead, kWrite, kTruncate, kSync };
    Kind kind;
    std::string file;
    bool grows = false;
  };

  Disk();
  Disk(const Disk&) = delete;
  Disk& operator=(const Disk&) = delete;
  ~Disk() { sqlite3_vfs_unregister(&vfs_); }

  // Asked before each step. A write that would grow its file fails as on a full disk. As on Linux, what a failed sync
  // should have written can still be read, but no later sync writes it.
  std::function<bool(const Step&)> fails;

  const std::string& name() const { return name_; }
  // What is synced, and none, all, or any sectors of what is not.
  Image after_power_cut(Dice& dice) const;
  Image synced() const;
  // No file may be open.
  void load(Image image);

 private:
  struct Write {
    std::size_t offset;
    std::string bytes;  // none: the file is cut here

    void onto(std::string& content) const;
  };
  struct File {
    std::string name, content, synced;
    std::vector<Write> unsynced;
  };
  struct Handle;

  std::string name_;
  sqlite3_vfs vfs_;
  std::map<std::string, std::shared_ptr<File>> files_;
};

}  // namespace tarry::simulation
