// The command line: its verbs and flags.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "config/load.hpp"
#include "daemon/daemon.hpp"
#include "daemon/text.hpp"
#include "daemon/upstream/check.hpp"
#include "daemon/version.hpp"

int main(int argc, char** argv) try {
  using namespace tarry;
  CLI::App app("Delayed messaging for RabbitMQ", "tarry");
  app.set_version_flag("--version", kVersion);
  app.require_subcommand(1);
  config::Sources sources;
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view text = *entry;
    sources.environment.emplace(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
  }
  bool paused = false, upstream_too = false;
  CLI::App* run = app.add_subcommand("run", "Run the daemon in the foreground");
  CLI::App* check = app.add_subcommand("check", "Check the configuration");
  run->add_flag("--paused", paused, "Start with release paused");
  check->add_flag("--upstream-too", upstream_too, "Also check the broker, the login and its rights");
  for (CLI::App* verb : {run, check}) {
    verb->add_option_function<std::string>("--config", [&](const std::string& file) { sources.file = file; });
    for (const std::string name : {"listen", "upstream", "http", "data_dir"})
      verb->add_option_function<std::string>(name == "data_dir" ? "--data-dir" : "--" + name,
                                             [&, name](const std::string& value) { sources.flags[name] = value; });
  }
  CLI11_PARSE(app, argc, argv);

  if (*run) {
    run_daemon([&] { return config::load(sources); }, paused);
    return 0;
  }
  const config::Settings settings = config::load(sources);
  for (const std::string& warning : config::warnings(settings)) std::cerr << "warning: " << printable(warning) << '\n';
  std::cout << "the configuration is valid\n";
  int status = 0;
  if (!upstream_too) return status;
  for (const upstream::Finding& finding : upstream::check_upstream(settings)) {
    (finding.ok ? std::cout : std::cerr) << printable(finding.text) << '\n';
    if (!finding.ok) status = 1;
  }
  return status;
} catch (const std::exception& error) {
  std::cerr << tarry::printable(error.what()) << '\n';
  return 1;
}
