# Learn a policy with grf's causal forest, on one thread: DIRECTORY...
#
# The forest has its default settings and the true propensities. Only fitting is timed.

read_matrix <- function(directory, name) {
  as.matrix(read.csv(file.path(directory, paste0(name, ".csv")), header = FALSE))
}

# Return the CPU seconds and the zero-based arm of each test student, as a JSON object.
learn_policy <- function(directory) {
  features <- read_matrix(directory, "features")
  outcomes <- read_matrix(directory, "outcomes")[, 1]
  arms <- read_matrix(directory, "arms")[, 1]
  propensities <- read_matrix(directory, "propensities")
  colnames(propensities) <- seq_len(ncol(propensities)) - 1  # Must match the levels of the arms.
  timing <- system.time(
    forest <- if (ncol(propensities) == 2) {
      grf::causal_forest(
        features, outcomes, arms,
        W.hat = propensities[, 2], num.threads = 1, seed = 0
      )
    } else {
      grf::multi_arm_causal_forest(
        features, outcomes, factor(arms),
        W.hat = propensities, num.threads = 1, seed = 0
      )
    }
  )
  test_features <- read_matrix(directory, "test_features")
  effects <- predict(forest, test_features, num.threads = 1)$predictions
  best_arms <- max.col(cbind(0, matrix(effects, nrow(test_features))), "first") - 1
  seconds <- timing[["user.self"]] + timing[["sys.self"]]
  sprintf('{"seconds": %f, "arms": [%s]}', seconds, toString(best_arms))
}

results <- vapply(commandArgs(trailingOnly = TRUE), learn_policy, "")
cat(sprintf('{"grf": [%s]}\n', toString(results)))
