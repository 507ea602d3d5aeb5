# Fits one mixed model with glmmTMB or lme4 whenever a line arrives, and prints its log likelihood.
# Arguments: package, CSV file, formula, family, and "whole" to build the model each time or "built".
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
frame <- read.csv(arguments[2])
formula <- as.formula(gsub("C(", "factor(", arguments[3], fixed = TRUE))
family <- arguments[4]
built <- arguments[5] == "built"

glmmtmb_fit <- function() {
  prepare <- function() glmmTMB(formula, frame, family = family, doFit = FALSE)
  prepared <- if (built) prepare()
  function() -fitTMB(if (built) prepared else prepare())$fit$objective
}

lmer_fit <- function() {
  prepare <- function() lFormula(formula, frame, REML = FALSE)
  prepared <- if (built) prepare()
  function() {
    parts <- if (built) prepared else prepare()
    parts$reTrms$theta <- parts$reTrms$theta + 0 # lme4 overwrites its start in place
    parts$reTrms$Lambdat@x <- parts$reTrms$Lambdat@x + 0
    deviance <- do.call(mkLmerDevfun, parts)
    best <- optimizeLmer(deviance, calc.derivs = FALSE)
    fit <- mkMerMod(environment(deviance), best, parts$reTrms, parts$fr)
    vcov(fit)
    logLik(fit)
  }
}

glmer_fit <- function() {
  prepare <- function() glFormula(formula, frame, family = family)
  prepared <- if (built) prepare()
  function() {
    parts <- if (built) prepared else prepare()
    parts$reTrms$theta <- parts$reTrms$theta + 0
    parts$reTrms$Lambdat@x <- parts$reTrms$Lambdat@x + 0
    deviance <- do.call(mkGlmerDevfun, parts)
    optimizeGlmer(deviance, calc.derivs = FALSE)
    deviance <- updateGlmerDevfun(deviance, parts$reTrms)
    best <- optimizeGlmer(deviance, optimizer = "bobyqa", stage = 2)
    logLik(mkMerMod(environment(deviance), best, parts$reTrms, parts$fr))
  }
}

fit <- if (arguments[1] == "glmmTMB") {
  glmmtmb_fit()
} else if (family == "gaussian") {
  lmer_fit()
} else {
  glmer_fit()
}
requests <- file("stdin", open = "r")
cat("ready\n")
while (length(readLines(requests, n = 1))) cat(sprintf("%.8f\n", suppressWarnings(fit())))
