#pragma once

#include "support/lab.hpp"

namespace kubenet::lab {

// Debian's Prometheus on a host of the lab. It has no discovery for Kubernetes, so this stands in for that
// and for the Prometheus Operator: it follows a PodMonitor to these Pods, and loads a PrometheusRule.
class Prometheus {
 public:
  Prometheus(const Host& host, const Json& pod_monitor, const Json& pods, const Json& rule);
  Prometheus(const Prometheus&) = delete;
  Prometheus& operator=(const Prometheus&) = delete;
  ~Prometheus();

  // The `data` of a page under /api/v1; null while there is none.
  [[nodiscard]] Json get(const std::string& page, const std::string& parameter = "") const;

  // Whether the expression gives a series in time.
  [[nodiscard]] bool comes_to_find(const std::string& expression) const;

 private:
  const Host& host_;
  Process server_;
};

}  // namespace kubenet::lab
