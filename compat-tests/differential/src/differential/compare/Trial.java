package differential.compare;

import differential.script.Case;
import differential.script.Transcript;

/** One case at one version, as both brokers answered it. */
public record Trial(Case subject, int version, Transcript kafka, Transcript ottla) {}
