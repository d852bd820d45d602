package differential;

import differential.cases.Catalogue;
import differential.script.Case;
import java.util.List;
import java.util.Locale;
import java.util.stream.Stream;

/** How the brokers of a run are set up, which decides the cases that they can run. */
enum Layout {
    ONE_NODE(1),
    THREE_NODES(3),
    TIERED(1),
    TIERED_THREE_NODES(3),
    LOG_DIRS(1);

    final int nodes;

    Layout(int nodes) {
        this.nodes = nodes;
    }

    static Layout named(String name) {
        return Stream.of(values())
                .filter(layout -> layout.toString().equals(name))
                .findFirst()
                .orElseThrow(() -> new IllegalArgumentException("unknown layout " + name));
    }

    List<Case> cases(List<Long> seeds) {
        return switch (this) {
            case ONE_NODE -> Catalogue.oneNode(seeds);
            case THREE_NODES -> Catalogue.threeNodes(seeds);
            case TIERED -> Catalogue.tiered();
            case TIERED_THREE_NODES -> Catalogue.tieredThreeNodes();
            case LOG_DIRS -> Catalogue.logDirs();
        };
    }

    /** The file of the differences that only this layout shows. Those of one node hold in every layout. */
    String intendedDifferences() {
        return this == ONE_NODE ? "intended-differences.txt" : "intended-differences-" + this + ".txt";
    }

    /** The name on the command line, such as {@code three-nodes}. */
    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT).replace('_', '-');
    }
}
