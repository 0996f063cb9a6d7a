// The files in dashboard/, which the build puts into the program.
#pragma once

#include <span>
#include <string_view>

namespace tarry::http {

struct DashboardFile {
  std::string_view path, type, content;
};

std::span<const DashboardFile> dashboard_files();

}  // namespace tarry::http
