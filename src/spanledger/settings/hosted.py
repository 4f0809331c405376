from spanledger.settings.section import Section


class OpenAISettings(Section):
    pass
