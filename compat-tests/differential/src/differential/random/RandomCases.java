package differential.random;

import static org.apache.kafka.common.protocol.ApiKeys.API_VERSIONS;

import differential.script.Case;
import differential.script.Session;
import java.util.List;
import java.util.function.BiFunction;
import java.util.stream.Stream;

/** One case for each kind of walk and each seed. */
public final class RandomCases {
    private RandomCases() {}

    public static List<Case> all(List<Long> seeds) {
        return Stream.of(
                        walks("log", LogWalk::new, seeds),
                        walks("transactions", TransactionWalk::new, seeds),
                        walks("classic-group", ClassicGroupWalk::new, seeds),
                        walks("consumer-group", ConsumerGroupWalk::new, seeds))
                .flatMap(List::stream)
                .toList();
    }

    private static List<Case> walks(String name, BiFunction<Session, Long, Walk> walk, List<Long> seeds) {
        return seeds.stream()
                .map(seed -> Case.of("random/" + name + "/" + seed, API_VERSIONS, s -> walk.apply(s, seed).run()))
                .map(subject -> subject.as(Case.Kind.RANDOM))
                .toList();
    }
}
