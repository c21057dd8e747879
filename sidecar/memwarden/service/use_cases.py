"""Everything that a caller can ask for, around one gate."""

from memwarden.domain.cards.anchors import Vocabulary
from memwarden.domain.erasure import Journal
from memwarden.domain.fusion import Ranking
from memwarden.domain.knowledge.repository import Library
from memwarden.domain.placement import Placement
from memwarden.domain.records import RecordStore
from memwarden.gate.gate import Gate
from memwarden.server.audit_service import AuditService
from memwarden.server.erasure_service import ErasureService
from memwarden.server.knowledge_service import KnowledgeService
from memwarden.server.learning_service import LearningService
from memwarden.server.memory_service import MemoryService
from memwarden.server.policy_service import PolicyService
from memwarden.service.attempts import Attempts
from memwarden.service.audit import Audit, Trail
from memwarden.service.cards import Cards
from memwarden.service.confirm import Confirm
from memwarden.service.delete import Delete
from memwarden.service.erase import Erase
from memwarden.service.explain import Explain
from memwarden.service.folding import Folding
from memwarden.service.get import Get
from memwarden.service.health import Health
from memwarden.service.indexer import Indexer
from memwarden.service.knowledge.base import Knowledge
from memwarden.service.knowledge.index import SectionIndex
from memwarden.service.listing import Listing
from memwarden.service.memorize import Memorize, Memorizing
from memwarden.service.rerank import Rerank
from memwarden.service.rewriting import Rewriter
from memwarden.service.search import Search
from memwarden.service.sharing import Sharing
from memwarden.service.status import Status
from memwarden.service.store import Store
from memwarden.service.tidying import Tidying
from memwarden.service.update import Update
from memwarden.service.watch import Watch


class UseCases:
    def __init__(
        self,
        gate: Gate,
        records: RecordStore,
        placement: Placement,
        journal: Journal,
        library: Library,
        trail: Trail,
        indexer: Indexer,
        ranking: Ranking,
        rerank: Rerank | None,
        vocabulary: Vocabulary,
        memorizing: Memorizing,
        watch_interval: float,
        most_streams: int,
    ) -> None:
        attempts = Attempts(gate)
        cards = Cards(records, indexer, vocabulary, gate.limits)
        folding = Folding(gate, records, indexer)
        self.gate = gate
        self.store = Store(gate, records, indexer, attempts, cards)
        self.update = Update(gate, records, indexer, attempts, cards)
        self.delete = Delete(gate, records, attempts)
        self.search = Search(gate, records, indexer, ranking, rerank)
        self.get = Get(gate, records)
        self.listing = Listing(gate, records)
        self.watch = Watch(gate, records, watch_interval, most_streams)
        index = SectionIndex(records, indexer)
        self.knowledge = Knowledge(
            gate, library, records, placement, indexer, index, attempts, ranking
        )
        self.erase = Erase(gate, placement, journal, Rewriter(records, indexer), self.knowledge)
        self.audit = Audit(gate, trail)
        self.explain = Explain(gate, vocabulary)
        self.status = Status(gate, records, placement, indexer)
        self.sharing = Sharing(gate, records, cards, folding, attempts)
        self.confirm = Confirm(gate, records, indexer, attempts)
        self.health = Health(gate, records, vocabulary)
        self.tidying = Tidying(gate, records, vocabulary, folding, attempts)
        self.memorize = Memorize(gate, records, indexer, self.store, memorizing)

    def servicers(self) -> list[object]:
        gate = self.gate
        reads = self.search, self.get, self.listing, self.watch, self.status
        learning = self.sharing, self.confirm, self.health, self.tidying, self.memorize
        return [
            MemoryService(gate, self.store, self.update, self.delete, *reads),
            ErasureService(gate, self.erase),
            LearningService(gate, *learning),
            KnowledgeService(self.knowledge),
            PolicyService(gate, self.explain),
            AuditService(self.audit),
        ]
