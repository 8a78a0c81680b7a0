#include "cli/main.h"

#include <exception>
#include <functional>
#include <iostream>
#include <span>

#include "base/error.h"
#include "base/log.h"
#include "cli/command.h"
#include "cli/dump.h"
#include "cli/plan.h"
#include "cli/settings.h"
#include "cluster/children.h"
#include "engine/ranks.h"
#include "loadgen/run.h"

namespace octavo {
namespace {

template <typename... Settings>
std::vector<Option> all_options_of(Settings&... settings) {
  std::vector<Option> all;
  for (const std::vector<Option>& table : {options_of(settings)...}) all.insert(all.end(), table.begin(), table.end());
  return with_vllm_options(std::move(all));
}

// Logs what it throws.
int exit_status_of(const std::function<void()>& work) {
  try {
    work();
    return 0;
  } catch (const InvalidArgument& error) {
    log_line("ERROR", error.what());
    return 2;
  } catch (const std::exception& error) {
    log_line("ERROR", error.what());
    return 1;
  }
}

// For a command that makes an engine. Of the ranks that a launcher has started, only the first runs it.
std::function<void()> on_first_rank(EngineOptions& engine, const std::function<void()>& work) {
  return [&engine, work] {
    if (is_one_of_launched_ranks(engine)) run_launched_rank(engine, [&] { return exit_status_of(work); });
    work();
  };
}

void run(std::span<char*> arguments) {
  if (arguments.size() == 1 && std::string_view(arguments.front()) == kChildArgument) run_child_rank();

  EngineOptions engine;
  ServerOptions server;
  BatchOptions batch;
  ChatOptions chat;
  BenchOptions bench;
  LatencyOptions latency;
  ThroughputOptions throughput;
  LoadOptions load;
  SparseSearchOptions search;
  ConformanceOptions conformance;

  const Command serve_command{"serve", "Serve a model over HTTP, with OpenAI's API", all_options_of(engine, server),
                              on_first_rank(engine, [&] { serve(engine, server); })};
  // It takes the server's flags too, so that a launch script can be checked by changing one word.
  const Command plan_command{"plan", "Say what will fit in memory, from a model's config alone",
                             all_options_of(engine, server), [&] { print_plan(engine); }};
  const Command batch_command{"run-batch", "Answer a file of requests in OpenAI's batch format",
                              all_options_of(engine, batch), on_first_rank(engine, [&] { run_batch(engine, batch); })};
  const Command chat_command{.name = "chat",
                             .help = "Talk with a running server",
                             .options = options_of(chat),
                             .run = [&] { run_chat(chat); },
                             .takes_operand = false};
  const Command latency_command{"latency", "Time one batch of requests, repeatedly",
                                all_options_of(engine, latency, bench),
                                on_first_rank(engine, [&] { bench_latency(engine, bench, latency); })};
  const Command throughput_command{"throughput", "Time many requests that arrive at once",
                                   all_options_of(engine, throughput, bench),
                                   on_first_rank(engine, [&] { bench_throughput(engine, bench, throughput); })};
  const Command load_command{.name = "serve",
                             .help = "Put load on any server that has OpenAI's API",
                             .options = options_of(load),
                             .run = [&] { generate_load(load); },
                             .takes_operand = false};
  const Command bench_command{.name = "bench",
                              .help = "Measure the engine",
                              .subcommands = {latency_command, throughput_command, load_command}};
  const Command search_command{"sparse-search", "Find each head's pattern for --sparse-prefill minference",
                               all_options_of(engine, search), [&] { search_patterns(engine, search); }};
  const Command devices_command{.name = "devices",
                                .help = "List the back ends, with their devices and abilities",
                                .run = print_devices,
                                .takes_operand = false};
  const Command conformance_command{"conformance", "Check a back end against the reference", options_of(conformance),
                                    [&] { run_conformance(conformance); }};
  const Command root{.name = "octavo",
                     .help = "An inference engine for language models",
                     .subcommands = {serve_command, plan_command, bench_command, batch_command, chat_command,
                                     search_command, devices_command, conformance_command}};

  if (arguments.size() == 1 && std::string_view(arguments.front()) == "--dump-options") {
    std::cout << dump_options(root) << '\n';
  } else if (const Command* command = parse_command_line(root, OCTAVO_VERSION, arguments)) {
    command->run();
  }
}

}  // namespace
}  // namespace octavo

int octavo::run_program(int argc, char** argv) {
  return exit_status_of([&] { run(std::span(argv, argc).subspan(1)); });
}
